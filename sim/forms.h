/* The instructions that the simulator knows. A form is one row: how the instruction is spelled,
 * what its operands are, and what runs it. A mnemonic takes the first form that fits it. */
#ifndef FW_SIM_FORMS_H
#define FW_SIM_FORMS_H

#include "sim/module.h"

/* `words` are those that the mnemonic must have, the first of them first: "shfl.sync.up|down".
 * Where there are alternatives, the instruction's variant counts them from `first_variant`.
 *
 * `operands` has a letter for each operand, and those after a '?' may be left out:
 *   d  a register to write        D  the same, and perhaps "|p"    V  one, or several in braces
 *   a  a value of the first type  s  a value of the last type      v  one, or several in braces
 *   u  an integer                 p  a predicate, perhaps "!p"     n  as v, or a variable's address
 *   m  an address in brackets     l  a label                       t  a list of branch targets
 *   o  an integer that is there only if another operand follows
 *   c  a tensor map's address, and coordinates
 *   W  the registers that a tcgen05.ld writes      w  the values that a tcgen05.st stores
 * The operands of an instruction that has sides are read by ptx/sides.c. */
typedef struct {
    const char *words;
    const char *operands;
    uint32_t types;             /* a set of TYPE()s; 0 if it takes none */
    uint32_t allowed, required; /* sets of GROUP()s */
    Compute *compute;
    uint32_t source_types; /* 0 unless it takes a second type */
    PtxOpcode opcode;
    uint8_t first_variant;
} Form;

#define TYPE(id) (1U << PTX_##id)
#define GROUP(id) (1U << MOD_##id)

enum {
    BIT_TYPES = TYPE(B16) | TYPE(B32) | TYPE(B64),
    SIGNED_TYPES = TYPE(S16) | TYPE(S32) | TYPE(S64),
    INTEGER_TYPES = SIGNED_TYPES | TYPE(U16) | TYPE(U32) | TYPE(U64),
    BYTE_TYPES = TYPE(U8) | TYPE(S8),
    WORD_TYPES = TYPE(U32) | TYPE(S32),
    LONG_TYPES = WORD_TYPES | TYPE(U64) | TYPE(S64),
    PAIR_TYPES = TYPE(F16X2) | TYPE(BF16X2),
    HALF_TYPES = TYPE(F16) | TYPE(BF16) | PAIR_TYPES,
    REAL_TYPES = TYPE(F32) | TYPE(F64),
    FLOAT_TYPES = HALF_TYPES | REAL_TYPES,
    PLAIN_TYPES = BIT_TYPES | INTEGER_TYPES | REAL_TYPES
};

/* Each list ends in a form without words. */
extern const Form sim_integer_forms[], sim_float_forms[], sim_convert_forms[], sim_hint_forms[];

/* Defines the Compute `name` from an expression for one lane, in `in`, `type` and the sources a to
 * d. */
#define LANEWISE(name, expression)                                                     \
    static void name(const Instruction *in, Registers registers, Lanes lanes) {        \
        const uint64_t *rows[] = {                                                     \
            slot_row(registers, in->sources[0]), slot_row(registers, in->sources[1]),  \
            slot_row(registers, in->sources[2]), slot_row(registers, in->sources[3])}; \
        uint64_t *result = registers.rows[in->results[0]];                             \
        const PtxType type = in->type;                                                 \
        for (EACH_LANE(lane, lanes)) {                                                 \
            uint64_t a = rows[0][lane], b = rows[1][lane], c = rows[2][lane];          \
            uint64_t d = rows[3][lane];                                                \
            (void)a, (void)b, (void)c, (void)d, (void)type;                            \
            result[lane] = (expression);                                               \
        }                                                                              \
    }

#endif
