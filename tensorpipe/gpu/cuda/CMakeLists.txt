include(../vendor/Library.cmake)

find_package(CUDAToolkit 11.8 REQUIRED)
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # The driver compiles the oldest one's PTX for any other GPU.
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual 80-real 90-real)
endif()
enable_language(CUDA)
# An embedding project that has no CUDA code of its own may have set options that nvcc refuses.
get_directory_property(inherited_options COMPILE_OPTIONS)
set_directory_properties(PROPERTIES
  COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CXX>:${inherited_options}>")

tp_add_gpu_library(cuda driver.cc ../vendor/batch.cu)
if(TP_STATIC_OR_SHARED STREQUAL SHARED)
  # The main library does not export it.
  target_sources(tensorpipe_cuda PRIVATE ../../os/library.cc)
  target_link_libraries(tensorpipe_cuda PRIVATE ${CMAKE_DL_LIBS})
endif()
target_compile_definitions(tensorpipe_cuda PRIVATE TP_HAS_BATCH_KERNEL=1)
set_target_properties(tensorpipe_cuda PROPERTIES
  CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden CUDA_RUNTIME_LIBRARY None)
# A framework that embeds the library has the shared runtime already.
string(TOLOWER "${CMAKE_CUDA_RUNTIME_LIBRARY}" runtime)
if(runtime STREQUAL static OR (NOT runtime AND TP_IS_TOP_LEVEL))
  target_link_libraries(tensorpipe_cuda PUBLIC CUDA::cudart_static)
else()
  target_link_libraries(tensorpipe_cuda PUBLIC CUDA::cudart)
endif()
