target_sources(fw_runtime PRIVATE attention.c products.c reference.c scalar.c scan.c sorting.c
                                  tensors.c)
