cmake_minimum_required(VERSION 3.18...3.25)
project(tensorpipe VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "Sends messages of tensors between processes, each tensor by the fastest path")

include(cmake/Options.cmake)
include(cmake/Targets.cmake)

add_subdirectory(third_party)
add_subdirectory(tensorpipe)

if(TP_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(TP_BUILD_TESTING AND EXISTS ${PROJECT_SOURCE_DIR}/tests/CMakeLists.txt)
  enable_testing()
  add_subdirectory(tests)
endif()
