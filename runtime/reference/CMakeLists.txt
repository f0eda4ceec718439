target_sources(fw_runtime PRIVATE attention.c products.c reference.c scalar.c tensors.c)
