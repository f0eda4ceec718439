target_sources(fw_runtime PRIVATE
  code/cache.c code/cache_folder.c code/module.c code/units.c simulated.c)
target_link_libraries(fw_runtime PUBLIC fw_sim)

if(FUSEWIRE_CUDA_FOUND)
  target_sources(fw_runtime PRIVATE
    code/code.c code/compile.c code/nvrtc_loader.c backend.c counters.c cublas.c device.c driver.c
    gpu.c lease.c memory.c queue.c status.c trust.c)
  target_include_directories(fw_runtime SYSTEM PUBLIC ${FUSEWIRE_CUDA_INCLUDE_DIR})
  if(FUSEWIRE_NVRTC_LIBRARY)
    set_source_files_properties(code/nvrtc_loader.c TARGET_DIRECTORY fw_runtime PROPERTIES
      COMPILE_DEFINITIONS FUSEWIRE_NVRTC_LIBRARY="${FUSEWIRE_NVRTC_LIBRARY}")
  endif()
else()
  target_sources(fw_runtime PRIVATE absent.c)
endif()
