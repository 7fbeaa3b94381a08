tp_add_gtest(share_test SOURCES contract.cc lending_test.cc memory_test.cc
  LIBRARIES tensorpipe_contract WITH_LONG)
