if(TP_ENABLE_SHM AND TP_ENABLE_CMA)
  # __main__.py builds the same source against upstream, and ucx.cc against UCX.
  tp_add_program(compare_classic classic.cc)
endif()
