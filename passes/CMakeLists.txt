add_library(fw_passes STATIC
  broadcast.c buffers.c inline.c library.c materialize.c pipeline.c plan.c print.c segment.c
  signature.c simplify.c vectorize.c
  alias/check.c alias/explain.c alias/repair.c alias/witness.c
  lower/iteration.c lower/kernel.c lower/ops.c lower/params.c lower/reduction.c
  schedule/pointwise.c schedule/reduction.c schedule/schedule.c)
target_link_libraries(fw_passes PUBLIC fw_ir)
