tp_add_gtest(soak_test SOURCES footprint_test.cc soak_test.cc WITH_LONG)

# A sanitizer has allocation functions of its own.
if(NOT TP_SANITIZE)
  tp_add_gtest(allocations_test SOURCES allocations_test.cc)
endif()
