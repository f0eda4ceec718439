add_executable(bench_counter counter.c)
target_link_libraries(bench_counter PRIVATE fw_tools)
