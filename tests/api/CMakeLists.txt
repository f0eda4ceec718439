fusewire_test(api_builder SOURCES builder.c LIBS fusewire)
fusewire_test(api_calls SOURCES calls.c LIBS fw_repro)
fusewire_test(api_overlap SOURCES overlap.c LIBS fw_runtime)

add_test(NAME example_counter COMMAND example_counter)
set_tests_properties(example_counter PROPERTIES
  SKIP_RETURN_CODE 3
  PASS_REGULAR_EXPRESSION "c = 1, out = 11 22 33\nc = 2, out = 21 42 63")
