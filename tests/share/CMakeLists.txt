tp_add_gtest(share_test SOURCES contract.cc lending_test.cc memory_test.cc
  LIBRARIES tensorpipe_contract WITH_LONG)

# These run with the other GPU cases: on the fake, and on each real runtime.
target_sources(tp_gpu_cases PRIVATE gpu_lending_test.cc)
