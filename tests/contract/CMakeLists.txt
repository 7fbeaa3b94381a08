# The suite itself. A program that links it says which paths to run it over.
file(GLOB suite CONFIGURE_DEPENDS *_test.cc)
add_library(tensorpipe_contract OBJECT ${suite})
tp_configure_test_target(tensorpipe_contract)
target_link_libraries(tensorpipe_contract PUBLIC tensorpipe_test_support)

tp_add_gtest(contract_test SOURCES cpu.cc LIBRARIES tensorpipe_contract WITH_LONG)
