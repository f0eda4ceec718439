# The back end looks for its module beside the running program.
if(TARGET fusewire_llvm)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  file(CREATE_LINK ../libfusewire-llvm.so ${PROJECT_BINARY_DIR}/tests/libfusewire-llvm.so SYMBOLIC)
endif()

fusewire_test(cpu_host SOURCES host.c LIBS fw_runtime)
fusewire_test(cpu_kernels SOURCES kernels.c LIBS fw_runtime)
target_compile_definitions(test_cpu_kernels PRIVATE BUILT_WITH_LLVM=$<TARGET_EXISTS:fusewire_llvm>)
# One test asks for more memory than there is.
set_property(TEST cpu_host APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=allocator_may_return_null=1)
fusewire_test(cpu_counter SOURCES counter.c LIBS fusewire)
target_compile_definitions(test_cpu_counter PRIVATE BUILT_WITH_LLVM=$<TARGET_EXISTS:fusewire_llvm>)
if(TARGET fusewire_llvm AND NOT FUSEWIRE_SANITIZE)
  fusewire_pytest(cpu_transposes ARGS test_transposes.py)
endif()
