add_library(fw_tools STATIC
  attention_bounds.c attention_trace.c compare.c diagnosis.c elements.c fill.c gpu.c intervals.c
  relation.c stopwatch.c timing.c tmem_checks.c tolerance.c trial.c)
target_link_libraries(fw_tools PUBLIC fw_runtime m)
