# The extension module. The build tree gets a whole package too, for PYTHONPATH=<build>/python.

if(NOT TP_STATIC_OR_SHARED STREQUAL STATIC)
  message(FATAL_ERROR "The Python module holds its own copy of the library, which must be static")
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir
  OUTPUT_VARIABLE pybind11_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(pybind11 2.13 CONFIG REQUIRED HINTS ${pybind11_hint})

pybind11_add_module(tensorpipe_python NO_EXTRAS src/module.cc)
tp_configure_target(tensorpipe_python)
tp_add_folders(tensorpipe_python src)
target_compile_definitions(tensorpipe_python PRIVATE TP_VERSION="${PROJECT_VERSION}")
target_link_libraries(tensorpipe_python PRIVATE tensorpipe)

foreach(vendor cuda hip)
  if(TARGET tensorpipe_${vendor})
    string(TOUPPER ${vendor} macro)
    # A target of its own, as the two vendors' headers and flags do not mix.
    add_library(tensorpipe_python_${vendor} OBJECT src/vendor/${vendor}.cc)
    tp_configure_target(tensorpipe_python_${vendor})
    target_link_libraries(tensorpipe_python_${vendor} PUBLIC tensorpipe_${vendor})
    target_link_libraries(tensorpipe_python PRIVATE tensorpipe_python_${vendor})
    target_compile_definitions(tensorpipe_python PRIVATE TP_PYTHON_${macro})
  endif()
endforeach()

# PyTorch exports upstream's symbols under our names.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(tensorpipe_python PRIVATE LINKER:--version-script=${exports})

set(package ${CMAKE_CURRENT_BINARY_DIR}/tensorpipe)
set_target_properties(tensorpipe_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}$<0:> LINK_DEPENDS ${exports})

file(GLOB package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tensorpipe
  tensorpipe/*)
file(MAKE_DIRECTORY ${package})
foreach(name ${package_files})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tensorpipe/${name} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS tensorpipe_python LIBRARY DESTINATION tensorpipe COMPONENT python)
endif()
