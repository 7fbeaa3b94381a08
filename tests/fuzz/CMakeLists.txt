# Built by clang with -DTP_SANITIZE=address,undefined,fuzzer-no-link, which also gives the library
# the coverage that guides libFuzzer.
if(NOT TP_SANITIZE MATCHES fuzzer)
  return()
endif()

foreach(subject ring handshake frames)
  set(name ${subject}_fuzzer)
  add_executable(${name} ${name}.cc)
  tp_configure_target(${name})
  target_link_libraries(${name} PRIVATE tensorpipe_sim)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)

  set(limits -timeout=30 -malloc_limit_mb=64 -verbosity=0 -print_funcs=0 -print_final_stats=1)
  if(subject STREQUAL frames)
    # A short input ends before the pipe has carried anything.
    list(APPEND limits -len_control=0)
  endif()
  add_test(NAME ${name} COMMAND ${name} ${limits} -seed=1 -max_total_time=5)
  add_test(NAME ${name}_long COMMAND ${name} ${limits} -max_total_time=600)
  set_tests_properties(${name}_long PROPERTIES LABELS long TIMEOUT 900)
endforeach()
