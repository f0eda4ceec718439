add_library(fw_tools STATIC attention_bounds.c attention_rows.c compare.c diagnosis.c elements.c
                            gpu.c intervals.c relation.c timing.c tmem_checks.c
                            tolerance.c trial.c)
target_link_libraries(fw_tools PUBLIC fw_runtime m)
