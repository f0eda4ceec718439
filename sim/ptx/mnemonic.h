/* Finds the form that a mnemonic like ld.global.nc.v4.f32 names. */
#ifndef FW_SIM_PTX_MNEMONIC_H
#define FW_SIM_PTX_MNEMONIC_H

#include "sim/forms.h"
#include "sim/ptx/lexer.h"

/* PTX_NONE unless the token is a type, like .f32. */
PtxType ptx_type_named(const PtxToken *token);

/* Reads the mnemonic, and sets the opcode, types, variant and modifiers of `in`. Fails unless
 * every word of it is understood. */
const Form *ptx_read_mnemonic(PtxLexer *lexer, Instruction *in);

#endif
