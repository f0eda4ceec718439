add_library(fw_repro STATIC cuda.c data.c finding.c python.c reduce.c repro.c)
target_link_libraries(fw_repro PUBLIC fw_tools)
fusewire_embed(fw_repro harness.cu cuda_harness)
fusewire_embed(fw_repro harness.py python_harness)
