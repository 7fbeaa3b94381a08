if(TP_ENABLE_SHM AND TP_ENABLE_CMA)
  # build.py builds the same source against upstream, and ucx.cc against UCX.
  tp_add_program(compare_classic classic.cc)
  if(TP_ENABLE_CUDA_IPC)
    tp_add_program(compare_classic_cuda classic.cc)
    target_compile_definitions(compare_classic_cuda PRIVATE COMPARE_CUDA)
    target_link_libraries(compare_classic_cuda PRIVATE tensorpipe_cuda)
  endif()
endif()
