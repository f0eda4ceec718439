add_library(fw_sim_harness STATIC harness.c job.c layout.c nvrtc.c)
target_link_libraries(fw_sim_harness PUBLIC fw_test_main fw_runtime)

foreach(name api attention foreign instructions loader mma ordering planted planted_tmem
             tensor_map tma tmem tmem_mma wgmma)
  fusewire_test(sim_${name} SOURCES ${name}.c LIBS fw_sim_harness)
endforeach()
target_link_options(test_sim_ordering PRIVATE -Wl,--wrap=fw_sim_module_load)
