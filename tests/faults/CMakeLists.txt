find_library(TP_SECCOMP_LIBRARY seccomp REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
if(EXISTS ${PROJECT_SOURCE_DIR}/tensorpipe/core/pipe.cc)
tp_add_gtest(faults_test SOURCES ${sources} LIBRARIES ${TP_SECCOMP_LIBRARY} WITH_LONG)
endif()
