add_library(tp_fake_gpu STATIC fake_runtime.cc)
tp_configure_test_target(tp_fake_gpu)
target_link_libraries(tp_fake_gpu PUBLIC tensorpipe)

# The same cases run on the fake and on each real runtime, where they skip if there is no GPU.
add_library(tp_gpu_cases OBJECT gpu.cc guess_test.cc paths_test.cc)
tp_configure_test_target(tp_gpu_cases)
target_link_libraries(tp_gpu_cases PUBLIC tensorpipe_test_support)
set(cases tp_gpu_cases tensorpipe_contract)

tp_add_gtest(fake_gpu_test SOURCES fake_app.cc fake_test.cc LIBRARIES ${cases} tp_fake_gpu WITH_LONG)
# The slowest starts first.
set_tests_properties(fake_gpu_test PROPERTIES COST 100)

if(TP_USE_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual)
  enable_language(CUDA)
  tp_add_gtest(cuda_test SOURCES vendor_app.cc vendor_test.cc spin.cu
    LIBRARIES ${cases} tensorpipe_cuda WITH_LONG)
  set_target_properties(cuda_test PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY None)
  set_tests_properties(cuda_test PROPERTIES RESOURCE_LOCK gpu TIMEOUT 3600)
endif()

if(TP_USE_ROCM)
  tp_add_gtest(hip_test SOURCES vendor_app.cc vendor_test.cc
    LIBRARIES ${cases} tensorpipe_hip WITH_LONG)
  target_compile_definitions(hip_test PRIVATE TP_FOR_HIP)
  set_tests_properties(hip_test PROPERTIES RESOURCE_LOCK gpu TIMEOUT 3600)
endif()
