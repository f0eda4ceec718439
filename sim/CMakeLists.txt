add_library(fw_sim STATIC
  ptx/body.c ptx/declare.c ptx/lexer.c ptx/load.c ptx/mnemonic.c ptx/operands.c ptx/sides.c
  access.c aligned.c barrier.c box.c budget.c bulk.c clock.c cluster.c collective.c convert.c copy.c
  descriptor.c floating.c hazard.c hints.c integer.c launch.c matrix.c mbarrier.c memory.c mma.c
  order.c race.c report.c schedule.c tensor_map.c tmem.c tmem_mma.c tmem_move.c tmem_order.c
  transfer.c warp.c wgmma.c)
target_link_libraries(fw_sim PUBLIC fw_support)
# These run under the rounding mode that each instruction names.
set_source_files_properties(convert.c floating.c PROPERTIES COMPILE_OPTIONS -frounding-math)
