find_package(Threads REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

set(folders common os loop+wire+core trace share gpu
  transport transport/uv channel channel/basic channel/gpu channel/mpt channel/shared channel/xth)
if(TP_ENABLE_SHM)
  list(APPEND folders transport/shm)
endif()
if(TP_ENABLE_IBV)
  list(APPEND folders transport/ibv channel/rdma)
endif()
if(TP_ENABLE_CMA)
  list(APPEND folders channel/cma)
endif()

set(TENSORPIPE_HAS_SHM_TRANSPORT ${TP_ENABLE_SHM})
set(TENSORPIPE_HAS_IBV_TRANSPORT ${TP_ENABLE_IBV})
set(TENSORPIPE_HAS_CMA_CHANNEL ${TP_ENABLE_CMA})
configure_file(config.h.in config.h)

tp_add_library(tensorpipe tensorpipe)
tp_add_folders(tensorpipe ${folders})
target_compile_features(tensorpipe PUBLIC cxx_std_17)
# BEFORE, because stock libtorch ships upstream's headers under the same names.
target_include_directories(tensorpipe BEFORE PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}>)
target_link_libraries(tensorpipe
  PUBLIC Threads::Threads
  PRIVATE tensorpipe_uv OpenSSL::Crypto ${CMAKE_DL_LIBS}
    $<BUILD_INTERFACE:tensorpipe_nop> $<BUILD_INTERFACE:tensorpipe_json>)
if(TARGET tensorpipe_nvtx)
  target_link_libraries(tensorpipe PRIVATE $<BUILD_INTERFACE:tensorpipe_nvtx>)
endif()
if(TP_ENABLE_IBV)
  target_link_libraries(tensorpipe PRIVATE $<BUILD_INTERFACE:tensorpipe_verbs>)
endif()

# For code in this tree that includes more than the public headers.
add_library(tensorpipe_internal INTERFACE)
target_link_libraries(tensorpipe_internal INTERFACE
  tensorpipe tensorpipe_uv tensorpipe_nop OpenSSL::Crypto)

if(TP_USE_CUDA)
  add_subdirectory(gpu/cuda)
endif()
if(TP_USE_ROCM)
  add_subdirectory(gpu/hip)
endif()
