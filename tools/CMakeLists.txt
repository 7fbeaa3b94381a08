# What the programs share. Like them, it links only to the public API.
add_library(tensorpipe_program_support STATIC
  support/backends.cc support/memory.cc support/pattern.cc support/program.cc support/sizes.cc
  support/two_sides.cc)
tp_configure_target(tensorpipe_program_support)
target_link_libraries(tensorpipe_program_support PUBLIC tensorpipe tensorpipe_cli11 tensorpipe_json)

# gpu_vendor.cc is compiled once for each runtime.
foreach(runtime cuda hip)
  if(TARGET tensorpipe_${runtime})
    string(TOUPPER TP_PROGRAM_${runtime} definition)
    add_library(tensorpipe_program_${runtime} OBJECT support/gpu_vendor.cc)
    tp_configure_target(tensorpipe_program_${runtime})
    target_compile_definitions(tensorpipe_program_${runtime} PRIVATE ${definition})
    target_link_libraries(tensorpipe_program_${runtime} PUBLIC tensorpipe_${runtime} tensorpipe)
    target_compile_definitions(tensorpipe_program_support PRIVATE ${definition})
    target_link_libraries(tensorpipe_program_support
      PRIVATE tensorpipe_program_${runtime} ${CMAKE_DL_LIBS})
  endif()
endforeach()

function(tp_add_program name)
  add_executable(${name} ${ARGN})
  tp_configure_target(${name})
  target_link_libraries(${name} PRIVATE tensorpipe_program_support)
endfunction()

if(TP_BUILD_MISC)
  tp_add_program(tensorpipe-info info.cc)
endif()
