find_package(Threads REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

set(TENSORPIPE_HAS_SHM_TRANSPORT ${TP_ENABLE_SHM})
set(TENSORPIPE_HAS_CMA_CHANNEL ${TP_ENABLE_CMA})
configure_file(config.h.in config.h)

set(folders common os loop wire transport/uv channel/basic channel/mpt channel/xth core)
if(TP_ENABLE_SHM)
  list(APPEND folders transport/shm)
endif()
if(TP_ENABLE_CMA)
  list(APPEND folders channel/cma)
endif()
list(TRANSFORM folders APPEND /*.cc)
file(GLOB sources CONFIGURE_DEPENDS ${folders})

add_library(tensorpipe ${TP_STATIC_OR_SHARED} ${sources})
tp_configure_target(tensorpipe)
target_compile_features(tensorpipe PUBLIC cxx_std_17)
target_include_directories(tensorpipe PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}>)
target_link_libraries(tensorpipe
  PUBLIC Threads::Threads
  PRIVATE tensorpipe_uv tensorpipe_nop OpenSSL::Crypto)
