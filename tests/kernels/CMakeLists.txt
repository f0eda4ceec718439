set(shared -o pythonpath=${PROJECT_SOURCE_DIR}/tests/tools)
fusewire_pytest(kernel_plans ARGS ${shared} test_plans.py)
fusewire_test(tmem_planner SOURCES planner.c LIBS fw_passes)
if(NOT FUSEWIRE_NVRTC_LIBRARY)
  return()
endif()

add_library(planting_nvrtc MODULE planting_nvrtc.c)
target_include_directories(planting_nvrtc SYSTEM PRIVATE ${FUSEWIRE_CUDA_INCLUDE_DIR})
target_link_libraries(planting_nvrtc PRIVATE -Wl,--no-as-needed ${FUSEWIRE_NVRTC_LIBRARY})
set_target_properties(planting_nvrtc PROPERTIES C_VISIBILITY_PRESET default)

fusewire_pytest(kernels_sim ARGS ${shared} test_simulated.py)
fusewire_pytest(kernels_tmem ARGS ${shared} test_tensor_memory.py)
fusewire_test(tmem_maps SOURCES wrong_maps.c LIBS fw_tools
              -Wl,--wrap=fw_sim_tensor_map_encode,--wrap=fw_sim_memory_add)
fusewire_pytest(kernels_cuda LABELS gpu ARGS ${shared} test_gpu.py)
