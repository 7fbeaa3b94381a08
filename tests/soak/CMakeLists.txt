if(EXISTS ${PROJECT_SOURCE_DIR}/tensorpipe/core/pipe.cc)
tp_add_gtest(soak_test SOURCES footprint_test.cc soak_test.cc WITH_LONG)
endif()
