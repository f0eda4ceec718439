add_library(bench_fusion OBJECT)
fusewire_embed(bench_fusion ${PROJECT_SOURCE_DIR}/examples/counter_axpy.fw counter_axpy)

add_executable(bench_counter counter.c)
target_link_libraries(bench_counter PRIVATE bench_fusion fw_tools)
if(FUSEWIRE_CUDA_FOUND)
  add_executable(bench_launch launch.c)
  target_link_libraries(bench_launch PRIVATE bench_fusion fw_runtime)
endif()
