tp_add_gtest(soak_test SOURCES footprint_test.cc soak_test.cc WITH_LONG)
