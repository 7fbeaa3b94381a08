add_executable(hello hello.cc)
tp_configure_target(hello)
target_link_libraries(hello PRIVATE tensorpipe)

tp_add_program(send_weights send_weights/main.cc send_weights/model.cc)
