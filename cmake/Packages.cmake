# `cpack -G DEB` and `cpack -G RPM`: a package for each component of Install.cmake.

set(CPACK_PACKAGE_CONTACT "The TensorPipe authors" CACHE STRING "The maintainer of the packages")
set(CPACK_PACKAGE_VENDOR "${CPACK_PACKAGE_CONTACT}")
set(CPACK_GENERATOR DEB RPM)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_ENABLE_COMPONENT_DEPENDS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${PROJECT_BINARY_DIR}/tensorpipe)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)

set(CPACK_RPM_COMPONENT_INSTALL ON)
set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_LICENSE BSD-3-Clause)
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION
  /usr/${CMAKE_INSTALL_LIBDIR}/cmake /usr/${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# The remaining arguments are the components that it needs, which are described before it.
macro(tp_describe_package component deb_name rpm_name description)
  string(TOUPPER ${component} upper)
  list(APPEND CPACK_COMPONENTS_ALL ${component})
  set(CPACK_COMPONENT_${upper}_DESCRIPTION "${description}")
  set(CPACK_COMPONENT_${upper}_DEPENDS ${ARGN})
  set(CPACK_DEBIAN_${upper}_PACKAGE_NAME ${deb_name})
  set(CPACK_RPM_${upper}_PACKAGE_NAME ${rpm_name})
  set(rpm_of_${component} "${rpm_name} = ${PROJECT_VERSION}")
  set(rpms "")
  foreach(needed ${ARGN})
    list(APPEND rpms "${rpm_of_${needed}}")
  endforeach()
  list(JOIN rpms ", " CPACK_RPM_${upper}_PACKAGE_REQUIRES)
endmacro()

tp_describe_package(runtime libtensorpipe${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  tensorpipe "The library, for CPU tensors.")
tp_describe_package(development libtensorpipe-dev tensorpipe-devel
  "Headers, and files for CMake and pkg-config." runtime)
if(TP_STATIC_OR_SHARED STREQUAL STATIC)
  set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS "libuv1-dev, libssl-dev")
  string(APPEND CPACK_RPM_DEVELOPMENT_PACKAGE_REQUIRES ", libuv-devel, openssl-devel")
endif()

set(libraries runtime)
foreach(runtime cuda hip)
  if(TARGET tensorpipe_${runtime})
    tp_describe_package(${runtime} libtensorpipe-${runtime} tensorpipe-${runtime}
      "The library and headers for ${runtime} tensors." runtime)
    list(APPEND libraries ${runtime})
    list(APPEND CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS
      ${PROJECT_BINARY_DIR}/tensorpipe/gpu/${runtime})
  endif()
endforeach()
if(TP_BUILD_BENCHMARK OR TP_BUILD_MISC)
  tp_describe_package(tools tensorpipe-tools tensorpipe-tools
    "sendrecv_perf and tensorpipe-info." ${libraries})
endif()

include(CPack)
