add_library(fw_codegen STATIC cuda.c cuda_helpers.c)
target_link_libraries(fw_codegen PUBLIC fw_ir m)
