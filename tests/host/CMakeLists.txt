# The library as a guest in a process: failed allocations, threads, and shared caches.
