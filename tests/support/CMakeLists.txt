add_library(tensorpipe_test_support STATIC
  completion.cc cpu_paths.cc line.cc parcel.cc process.cc side.cc usage.cc)
tp_configure_test_target(tensorpipe_test_support)
target_link_libraries(tensorpipe_test_support PUBLIC tensorpipe tensorpipe_internal GTest::GTest)
