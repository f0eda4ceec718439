fusewire_test(ir SOURCES expr.c LIBS fw_ir)
