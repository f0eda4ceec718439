add_executable(fusewire_cli
  bench.c check.c command.c doctor.c emit.c files.c flags.c inputs.c main.c npy.c race.c
  repro.c run.c)
set_target_properties(fusewire_cli PROPERTIES OUTPUT_NAME fusewire)
target_link_libraries(fusewire_cli PRIVATE fw_repro)
install(TARGETS fusewire_cli RUNTIME DESTINATION bin)
