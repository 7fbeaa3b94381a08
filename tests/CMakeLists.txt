find_package(GTest REQUIRED)

# Test code is built without optimisation, which would only make the build slower.
function(tp_configure_test_target target)
  tp_configure_target(${target})
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
endfunction()

# tp_add_gtest(NAME SOURCES ... [LIBRARIES ...] [WITH_LONG])
# Builds a GoogleTest program and registers it. Cases with "Long_" in their name are left out, and
# WITH_LONG registers them as NAME_long under the label "long".
function(tp_add_gtest name)
  cmake_parse_arguments(ARG "WITH_LONG" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  tp_configure_test_target(${name})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} tensorpipe_test_support GTest::Main)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1 --gtest_filter=-*Long_*)
  if(ARG_WITH_LONG)
    add_test(NAME ${name}_long COMMAND ${name} --gtest_filter=*Long_*)
    set_tests_properties(${name}_long PROPERTIES
      LABELS long RUN_SERIAL ON TIMEOUT 3600 ENVIRONMENT TP_TEST_PATIENCE=300)
  endif()
endfunction()

# Every folder that has a CMakeLists.txt, but for the projects that stand on their own.
file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(FILTER lists EXCLUDE REGEX "^(embed|packaging)/")
foreach(list ${lists})
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
