fusewire_test(cuda_compile SOURCES compile.c LIBS fw_tools)
if(FUSEWIRE_CUDA_FOUND)
  fusewire_test(cuda_streams SOURCES streams.c LIBS fw_runtime LABELS gpu)
endif()
