find_library(TP_SECCOMP_LIBRARY seccomp REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
tp_add_gtest(faults_test SOURCES ${sources} LIBRARIES ${TP_SECCOMP_LIBRARY} WITH_LONG)
