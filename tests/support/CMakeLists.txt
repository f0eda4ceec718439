fusewire_test(support SOURCES support.c LIBS fw_support)
