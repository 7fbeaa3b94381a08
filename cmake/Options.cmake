# The build's options, under upstream's names, and the settings that every target shares.

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" TP_IS_TOP_LEVEL)

if(TP_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The type of build" FORCE)
endif()

option(TP_ENABLE_SHM "Build the shm transport" ON)
option(TP_ENABLE_CMA "Build the cma channel" ON)

if(NOT TP_STATIC_OR_SHARED)
  if(BUILD_SHARED_LIBS)
    set(TP_STATIC_OR_SHARED SHARED)
  else()
    set(TP_STATIC_OR_SHARED STATIC)
  endif()
endif()

# Gives one of the project's own targets its language level, visibility and warnings.
function(tp_configure_target target)
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-missing-field-initializers>)
endfunction()
