# The runtime itself records a call when it meets an internal error.
target_sources(fw_runtime PRIVATE record.c)
