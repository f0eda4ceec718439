fusewire_test(cuda_compile SOURCES compile.c LIBS fw_tools)
if(FUSEWIRE_CUDA_FOUND)
  fusewire_test(cuda_streams SOURCES streams.c LIBS fw_runtime LABELS gpu)
  fusewire_test(cuda_approximate SOURCES approximate.c LIBS fw_runtime LABELS gpu)

  add_library(fake_driver SHARED fake_driver.c fake_driver_refusals.c)
  target_include_directories(fake_driver SYSTEM PRIVATE ${FUSEWIRE_CUDA_INCLUDE_DIR})
  set_target_properties(fake_driver PROPERTIES
    OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_driver)
  fusewire_test(cuda_gate SOURCES gate.c LIBS fw_tools)
  target_compile_definitions(test_cuda_gate PRIVATE FAKE_DRIVER="$<TARGET_FILE:fake_driver>")
  add_dependencies(test_cuda_gate fake_driver)
endif()
if(EXISTS ${FUSEWIRE_CUDA_INCLUDE_DIR}/cublasLt.h AND EXISTS ${FUSEWIRE_CUDA_INCLUDE_DIR}/crt)
  fusewire_test(cublas_abi SOURCES cublas_abi.c LIBS fw_runtime)
endif()
