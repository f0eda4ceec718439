fusewire_test(verdicts SOURCES verdicts.c LIBS fw_runtime)
fusewire_test(plans SOURCES plans.c LIBS fw_tools)
fusewire_test(brute_force SOURCES brute_force.c LIBS fw_runtime fw_generator)
fusewire_test(sabotage SOURCES sabotage.c LIBS fw_tools)
