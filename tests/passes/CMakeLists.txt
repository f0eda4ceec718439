fusewire_test(verdicts SOURCES verdicts.c LIBS fw_runtime)
fusewire_test(plans SOURCES plans.c LIBS fw_tools)
