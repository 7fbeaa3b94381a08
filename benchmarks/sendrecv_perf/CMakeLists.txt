tp_add_program(sendrecv_perf main.cc report.cc row.cc traffic.cc)
