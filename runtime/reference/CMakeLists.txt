target_sources(fw_runtime PRIVATE reference.c scalar.c tensors.c)
