tp_add_program(lend_perf main.cc)
