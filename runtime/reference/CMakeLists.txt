target_sources(fw_runtime PRIVATE attention.c reference.c scalar.c tensors.c)
