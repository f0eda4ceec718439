target_sources(fw_runtime PRIVATE cache.c cache_folder.c module.c simulated.c units.c)
target_link_libraries(fw_runtime PUBLIC fw_sim)

if(FUSEWIRE_CUDA_FOUND)
  target_sources(fw_runtime PRIVATE
    backend.c code.c compile.c counters.c cublas.c device.c driver.c gpu.c lease.c memory.c
    nvrtc_loader.c queue.c status.c trust.c)
  target_include_directories(fw_runtime SYSTEM PUBLIC ${FUSEWIRE_CUDA_INCLUDE_DIR})
  if(FUSEWIRE_NVRTC_LIBRARY)
    set_source_files_properties(nvrtc_loader.c TARGET_DIRECTORY fw_runtime PROPERTIES
      COMPILE_DEFINITIONS FUSEWIRE_NVRTC_LIBRARY="${FUSEWIRE_NVRTC_LIBRARY}")
  endif()
else()
  target_sources(fw_runtime PRIVATE absent.c)
endif()
