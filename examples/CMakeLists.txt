add_executable(example_counter counter.c)
target_link_libraries(example_counter PRIVATE fusewire)
add_executable(example_frontend frontend/frontend.c)
target_link_libraries(example_frontend PRIVATE fusewire)
