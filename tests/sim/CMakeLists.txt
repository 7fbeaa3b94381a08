# Optimised, unlike other test code, since the number of seeds is what counts.
add_library(tensorpipe_sim STATIC direct_channel.cc endpoint.cc fake_link.cc program.cc world.cc)
tp_configure_target(tensorpipe_sim)
target_link_libraries(tensorpipe_sim PUBLIC tensorpipe tensorpipe_internal)

tp_add_gtest(sim_test SOURCES sim_test.cc LIBRARIES tensorpipe_sim WITH_LONG)
