# The library as a guest in a process: failed allocations, threads, exits, and shared caches.
add_library(fw_test_host STATIC backends.c scratch.c)
target_link_libraries(fw_test_host PUBLIC PkgConfig::CHECK)
target_compile_definitions(fw_test_host PUBLIC BUILT_WITH_LLVM=$<TARGET_EXISTS:fusewire_llvm>)
if(FUSEWIRE_CUDA_FOUND AND FUSEWIRE_NVRTC_LIBRARY)
  target_link_libraries(fw_test_host PUBLIC fake_driver)
  target_compile_definitions(fw_test_host PUBLIC BUILT_WITH_CUDA=1)
else()
  target_compile_definitions(fw_test_host PUBLIC BUILT_WITH_CUDA=0)
endif()

fusewire_test(threads SOURCES threads.c LIBS fw_runtime fw_test_host)
target_compile_definitions(test_threads PRIVATE
  WITH_THREAD_SANITIZER=$<BOOL:${FUSEWIRE_SANITIZE_THREADS}>)
fusewire_test(process SOURCES process.c LIBS fw_runtime fw_test_host)
fusewire_test(arguments SOURCES arguments.c LIBS fw_runtime)
fusewire_test(unaligned SOURCES unaligned.c LIBS fw_repro fw_test_host)
if(FUSEWIRE_CUDA_FOUND AND FUSEWIRE_NVRTC_LIBRARY)
  fusewire_test(products SOURCES products.c LIBS fw_tools fw_test_host)
endif()
if(NOT FUSEWIRE_SANITIZE AND NOT FUSEWIRE_SANITIZE_THREADS) # which Python is not built with
  fusewire_pytest(unaligned_python ARGS test_unaligned.py -k "not cuda")
  fusewire_pytest(unaligned_cuda LABELS gpu ARGS test_unaligned.py -k cuda)
  fusewire_pytest(products_cuda LABELS gpu ARGS test_products.py)
endif()
fusewire_test(disk_cache SOURCES disk_cache.c LIBS fw_runtime fw_test_host -Wl,--wrap=write)

set(wrapped malloc calloc realloc aligned_alloc posix_memalign strdup realpath asprintf
            __asprintf_chk free fdopendir pthread_create)
list(TRANSFORM wrapped PREPEND -Wl,--wrap=)
add_library(fw_test_heap STATIC heap.c)
target_link_libraries(fw_test_heap PUBLIC fw_support Threads::Threads)
target_link_options(fw_test_heap INTERFACE ${wrapped})

fusewire_test(allocations SOURCES allocations.c ${PROJECT_SOURCE_DIR}/support/context.c
              LIBS fw_repro fw_test_heap fw_test_host)
target_compile_definitions(test_allocations PRIVATE FUSEWIRE_NO_CHUNKS)
if(TARGET fusewire_llvm) # linked again, so that its allocations fail too
  add_library(wrapped_llvm MODULE $<TARGET_OBJECTS:fusewire_llvm>)
  target_link_libraries(wrapped_llvm PRIVATE $<TARGET_PROPERTY:fusewire_llvm,LINK_LIBRARIES>)
  target_link_options(wrapped_llvm PRIVATE ${wrapped})
  set_target_properties(wrapped_llvm PROPERTIES
    LINKER_LANGUAGE C LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(wrapped_llvm fusewire_llvm)
  add_dependencies(test_allocations wrapped_llvm)
  target_link_options(test_allocations PRIVATE -rdynamic)
  set_property(TEST allocations APPEND PROPERTY
    ENVIRONMENT FUSEWIRE_LLVM_MODULE=$<TARGET_FILE:wrapped_llvm>)
endif()
