# __main__.py builds the same source against upstream, and ucx.cc against UCX.
tp_add_program(compare_classic classic.cc)
