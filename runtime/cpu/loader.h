/* Finds and loads libfusewire-llvm.so. */
#ifndef FW_RUNTIME_CPU_LOADER_H
#define FW_RUNTIME_CPU_LOADER_H

#include "codegen/llvm/interface.h"

#include <limits.h>

/* The folder of the program or the library that holds this code. */
bool find_own_folder(char folder[PATH_MAX], bool *is_program);

/* Takes FUSEWIRE_LLVM_MODULE, or else looks beside the file that holds this code and, if that is a
 * program, in ../lib. The module stays loaded, since LLVM cannot safely be unloaded. */
fw_status load_jit_interface(const JitInterface **interface, fw_error *error);

#endif
