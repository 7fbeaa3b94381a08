if(NOT TP_ENABLE_IBV)
  return()
endif()

# What needs no device.
tp_add_gtest(rdma_test SOURCES choosing_test.cc LIBRARIES tensorpipe_verbs)

# What runs on real verbs, in an emulated machine. It is built for no sanitizer but AddressSanitizer.
if(TP_SANITIZE MATCHES thread)
  return()
endif()
add_executable(rdma_guest_test guest.cc bend.cc devices_test.cc faults_test.cc mover_test.cc
  gpu_direct_test.cc)
tp_configure_test_target(rdma_guest_test)
set_target_properties(rdma_guest_test PROPERTIES UNITY_BUILD ON)
target_link_libraries(rdma_guest_test PRIVATE
  tensorpipe_contract tensorpipe_test_support tp_fake_gpu tensorpipe_verbs GTest::Main)

set(guest ${PROJECT_SOURCE_DIR}/scripts/softroce-run ${CMAKE_CURRENT_SOURCE_DIR}/in-guest
  $<TARGET_FILE_DIR:rdma_guest_test> ${PROJECT_BINARY_DIR}/bin)
if(TP_SANITIZE)
  add_test(NAME rdma_guest COMMAND ${guest} closing)
else()
  add_test(NAME rdma_guest COMMAND ${guest} suites loss $<$<BOOL:${TP_BUILD_BENCHMARK}>:perf>
    COMMAND_EXPAND_LISTS)
  set_tests_properties(rdma_guest PROPERTIES LABELS guest)
  if(TP_BUILD_BENCHMARK)
    add_test(NAME rdma_guest_long COMMAND ${guest} sweep)
    set_tests_properties(rdma_guest_long PROPERTIES LABELS long RUN_SERIAL ON)
  endif()
endif()
set_tests_properties(rdma_guest PROPERTIES TIMEOUT 1000 ENVIRONMENT SOFTROCE_TIMEOUT=900)
