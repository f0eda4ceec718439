add_executable(example_counter counter.c)
target_link_libraries(example_counter PRIVATE fusewire)
