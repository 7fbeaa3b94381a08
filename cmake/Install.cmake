# What `cmake --install` copies. Nothing installed names the prefix, so the tree can be moved.

include(CMakePackageConfigHelpers)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Tensorpipe)
set(pkgconfig_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pkgconfig_to_include ${pkgconfig_dir} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})

# A header is public if an umbrella header reaches it. Skips those in installed_headers.
function(tp_install_headers header component)
  if(NOT header IN_LIST installed_headers)
    list(APPEND installed_headers ${header})
    set(path ${PROJECT_SOURCE_DIR}/${header})
    if(NOT EXISTS ${path})
      set(path ${PROJECT_BINARY_DIR}/${header})
    endif()
    get_filename_component(folder ${header} DIRECTORY)
    install(FILES ${path} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/${folder} COMPONENT ${component})
    file(STRINGS ${path} includes REGEX "^#include <tensorpipe/")
    list(TRANSFORM includes REPLACE "^#include <([^>]*)>.*" "\\1")
    foreach(included ${includes})
      tp_install_headers(${included} ${component})
    endforeach()
  endif()
  set(installed_headers ${installed_headers} PARENT_SCOPE)
endfunction()

function(tp_find_own_libraries_at target relative_path)
  if(TP_STATIC_OR_SHARED STREQUAL SHARED AND NOT DEFINED CMAKE_INSTALL_RPATH)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/${relative_path}")
  endif()
endfunction()

# tp_install_library(TARGET RUNTIME_COMPONENT DEVELOPMENT_COMPONENT [BESIDE targets...]
#                    [REQUIRES ...] [CFLAGS ...] [LIBS ...]), the last three for pkg-config.
function(tp_install_library target runtime development)
  cmake_parse_arguments(ARG "" "" "BESIDE;REQUIRES;CFLAGS;LIBS" ${ARGN})
  install(TARGETS ${target} ${ARG_BESIDE} EXPORT ${target}-targets
    LIBRARY COMPONENT ${runtime} NAMELINK_COMPONENT ${development}
    ARCHIVE COMPONENT ${development}
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${target}-targets NAMESPACE Tensorpipe:: DESTINATION ${config_dir}
    COMPONENT ${development})

  tp_install_headers(tensorpipe/${target}.h ${development})
  set(installed_headers ${installed_headers} PARENT_SCOPE)

  foreach(field REQUIRES CFLAGS LIBS)
    list(JOIN ARG_${field} " " ${field})
  endforeach()
  configure_file(cmake/tensorpipe.pc.in ${target}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${target}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
    COMPONENT ${development})
endfunction()

set(installed_headers "")
if(TP_STATIC_OR_SHARED STREQUAL SHARED)
  tp_install_library(tensorpipe runtime development)
elseif(TP_UV_INCLUDE_DIR AND TP_UV_LIBRARY)
  tp_install_library(tensorpipe runtime development BESIDE tensorpipe_uv
    REQUIRES libuv libcrypto LIBS -ldl)
else()
  tp_install_library(tensorpipe runtime development BESIDE tensorpipe_uv
    REQUIRES libcrypto LIBS -ltensorpipe_uv -ldl -lrt)
endif()

if(TARGET tensorpipe_cuda)
  find_package(CUDAToolkit REQUIRED)
  list(TRANSFORM CUDAToolkit_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE cuda_flags)
  tp_find_own_libraries_at(tensorpipe_cuda "")
  tp_install_library(tensorpipe_cuda cuda cuda REQUIRES tensorpipe
    CFLAGS ${cuda_flags} LIBS -L${CUDAToolkit_LIBRARY_DIR} -lcudart)
endif()

if(TARGET tensorpipe_hip)
  get_filename_component(hip_library_dir "${TP_HIP_LIBRARY}" DIRECTORY)
  tp_find_own_libraries_at(tensorpipe_hip "")
  tp_install_library(tensorpipe_hip hip hip REQUIRES tensorpipe
    CFLAGS -D__HIP_PLATFORM_AMD__ -I${TP_HIP_INCLUDE_DIR} LIBS -L${hip_library_dir} -lamdhip64)
endif()

configure_file(cmake/TensorpipeConfig.cmake.in TensorpipeConfig.cmake @ONLY)
write_basic_package_version_file(TensorpipeConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/TensorpipeConfig.cmake ${PROJECT_BINARY_DIR}/TensorpipeConfigVersion.cmake
  DESTINATION ${config_dir} COMPONENT development)
install(FILES LICENSE.txt DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/tensorpipe COMPONENT runtime)

foreach(program sendrecv_perf tensorpipe-info)
  if(TARGET ${program})
    tp_find_own_libraries_at(${program} ${bin_to_lib})
    install(TARGETS ${program} RUNTIME COMPONENT tools)
  endif()
endforeach()
