add_library(fw_passes STATIC
  broadcast.c buffers.c copy.c inline.c library.c materialize.c pipeline.c plan.c print.c segment.c
  signature.c simplify.c steps.c vectorize.c
  alias/check.c alias/choose.c alias/collide.c alias/explain.c alias/motion.c alias/repair.c
  alias/semaphore.c alias/solver.c alias/witness.c
  lower/iteration.c lower/kernel.c lower/ops.c lower/params.c lower/reduction.c lower/tile.c
  schedule/pointwise.c schedule/reduction.c schedule/schedule.c
  tile/bands.c tile/holds.c tile/pair.c tile/rows.c tile/tile.c tile/transpose.c)
target_link_libraries(fw_passes PUBLIC fw_ir)
