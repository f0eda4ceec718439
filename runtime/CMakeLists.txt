add_library(fw_runtime STATIC
  binding.c builder.c code.c defaults.c example.c exit.c faults.c footprint.c gate.c infer.c
  launch.c layout.c listing.c machine.c options.c overlap.c plans.c program.c recent.c record.c
  report.c run.c settings.c sizes.c survey.c sweep.c symbols.c thread.c undo.c view.c workspace.c
  writes.c entry.c)
target_link_libraries(fw_runtime PUBLIC fw_passes fw_codegen Threads::Threads ${CMAKE_DL_LIBS})
add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(reference)
