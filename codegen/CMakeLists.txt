add_library(fw_codegen STATIC cuda.c)
fusewire_embed(fw_codegen cuda_helpers.cuh cuda_helpers)
target_link_libraries(fw_codegen PUBLIC fw_ir m)
