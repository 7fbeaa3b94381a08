# What the project's own targets share.

if(TP_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${TP_SANITIZE};-fno-sanitize-recover=all>"
    $<$<COMPILE_LANGUAGE:C,CXX>:-fno-omit-frame-pointer>)
  add_link_options(-fsanitize=${TP_SANITIZE})
endif()

if(TP_IS_TOP_LEVEL)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

# Gives a target the project's language level, visibility and warnings.
function(tp_configure_target target)
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  set(warnings -Wall -Wextra -Wno-missing-field-initializers)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12")
    # It wrongly warns of "text" + std::string in C++20.
    list(APPEND warnings -Wno-restrict)
  endif()
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # It takes the source files of a unity build for headers.
    list(APPEND warnings -Wno-subobject-linkage)
  endif()
  if(TP_WARNINGS_AS_ERRORS)
    list(APPEND warnings -Werror)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")
endfunction()

# Compiles every .cc file of the given folders, which are relative to the caller's, into a target.
# Each folder, or several joined by +, is one translation unit unless CMAKE_UNITY_BUILD is off. That
# takes a third of the time, and lets the compiler inline along a message's whole path.
function(tp_add_folders target)
  if(NOT DEFINED CMAKE_UNITY_BUILD)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  foreach(folders ${ARGN})
    string(REPLACE + "/*.cc;" patterns ${folders}/*.cc)
    file(GLOB sources CONFIGURE_DEPENDS ${patterns})
    target_sources(${target} PRIVATE ${sources})
    string(MAKE_C_IDENTIFIER ${folders} group)
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# Adds one of the libraries that users link, also as Tensorpipe::<short_name>.
function(tp_add_library target short_name)
  add_library(${target} ${TP_STATIC_OR_SHARED} ${ARGN})
  add_library(Tensorpipe::${short_name} ALIAS ${target})
  tp_configure_target(${target})
  # Before 1.0, a minor version may change the binary interface.
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${short_name}
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  if(TP_STATIC_OR_SHARED STREQUAL SHARED)
    set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
    target_link_options(${target} PRIVATE $<HOST_LINK:LINKER:--version-script=${exports}>)
    set_target_properties(${target} PROPERTIES LINK_DEPENDS ${exports})
  endif()
endfunction()
