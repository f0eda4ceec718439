# The library as a guest in a process: failed allocations, threads, and shared caches.
add_library(fw_test_host STATIC scratch.c)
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
fusewire_test(disk_cache SOURCES disk_cache.c LIBS fw_runtime fw_test_host -Wl,--wrap=write)

set(wrapped malloc calloc realloc aligned_alloc posix_memalign strdup realpath asprintf
            __asprintf_chk free fdopendir pthread_create)
list(TRANSFORM wrapped PREPEND -Wl,--wrap=)
add_library(fw_test_heap STATIC heap.c)
target_link_libraries(fw_test_heap PUBLIC fw_support Threads::Threads)
target_link_options(fw_test_heap INTERFACE ${wrapped})
