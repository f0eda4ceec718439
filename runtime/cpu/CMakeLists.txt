target_sources(fw_runtime PRIVATE backend.c cblas.c cblas_threads.c loader.c memory.c pool.c)
if(TARGET fusewire_llvm)
  add_dependencies(fw_runtime fusewire_llvm)
endif()
