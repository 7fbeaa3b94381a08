# A framework that uses TensorPipe as PyTorch does. test_embed.py and ../packaging build it.
cmake_minimum_required(VERSION 3.18)
project(framework CXX)

set(CMAKE_CXX_STANDARD 17)
add_compile_options(-Wall -Wextra -Werror)

if(TENSORPIPE_SOURCE)
  set(TP_BUILD_LIBUV ON CACHE BOOL "" FORCE)
  set(TP_STATIC_OR_SHARED STATIC CACHE STRING "" FORCE)
  if(WITH_CUDA)
    set(TP_USE_CUDA ON CACHE BOOL "" FORCE)
    set(TP_ENABLE_CUDA_IPC ON CACHE BOOL "" FORCE)
  endif()
  add_subdirectory(${TENSORPIPE_SOURCE} tensorpipe)
  # Only a real target takes options.
  target_compile_options(tensorpipe PRIVATE -Wno-unused)

  add_executable(uses_libuv uses_libuv.cc)
  target_link_libraries(uses_libuv PRIVATE tensorpipe_uv)
else()
  find_package(Tensorpipe 0.1 REQUIRED)
endif()

set(agent_sources agent.cc job.cc)

add_library(framework SHARED ${agent_sources} classic_names.cc)
target_include_directories(framework PUBLIC .)
target_link_libraries(framework PRIVATE tensorpipe)
if(WITH_CUDA)
  target_compile_definitions(framework PRIVATE WITH_CUDA)
  target_link_libraries(framework PRIVATE tensorpipe_cuda)
endif()

add_executable(job main.cc)
target_link_libraries(job PRIVATE framework)

# The same job twice in one process: on the TensorPipe inside stock libtorch, and on this one.
if(TORCH_DIR)
  set(torch ${TORCH_DIR}/lib/libtorch_cpu.so)
  add_library(stock_job SHARED ${agent_sources})
  set_target_properties(stock_job PROPERTIES CXX_VISIBILITY_PRESET hidden)
  target_compile_definitions(stock_job PRIVATE runJob=runStockJob)
  target_include_directories(stock_job PRIVATE .)
  target_include_directories(stock_job SYSTEM PRIVATE ${TORCH_DIR}/include)
  target_link_libraries(stock_job PRIVATE ${torch})
  target_link_options(stock_job PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/stock_job.map)

  add_library(our_job OBJECT ${agent_sources} main.cc)
  target_compile_definitions(our_job PRIVATE WITH_STOCK_JOB)
  target_include_directories(our_job PRIVATE .)
  target_include_directories(our_job SYSTEM PRIVATE ${TORCH_DIR}/include)
  target_link_libraries(our_job PRIVATE Tensorpipe::tensorpipe)

  add_link_options(LINKER:--no-as-needed)
  add_executable(torch_first $<TARGET_OBJECTS:our_job>)
  target_link_libraries(torch_first PRIVATE ${torch} stock_job Tensorpipe::tensorpipe)
  add_executable(torch_last $<TARGET_OBJECTS:our_job>)
  target_link_libraries(torch_last PRIVATE Tensorpipe::tensorpipe stock_job ${torch})
endif()
