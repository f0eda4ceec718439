fusewire_test(ir SOURCES expr.c LIBS fw_ir)
fusewire_test(ir_results SOURCES results.c LIBS fw_ir)
