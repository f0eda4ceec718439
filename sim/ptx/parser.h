/* The state that the parts of the PTX parser share.
 *
 * load.c reads the top level and notes where each function's body lies. body.c then decodes each
 * kernel, and reads a callee's tokens again at every call, which inlines it. declare.c keeps the
 * names and lays out the variables; operands.c turns operands into slots, and sides.c splits an
 * instruction that makes several accesses. */
#ifndef FW_SIM_PTX_PARSER_H
#define FW_SIM_PTX_PARSER_H

#include "sim/forms.h"
#include "sim/ptx/lexer.h"
#include "support/table.h"

/* A variable or a parameter as it is written. */
typedef struct {
    const PtxToken *name;
    Space space;
    PtxType type;
    uint64_t alignment, bytes;
    bool unsized; /* written name[] */
} Declaration;

typedef VEC(Declaration) Declarations;

typedef struct {
    const PtxToken *name;
    const PtxToken *body; /* its opening brace; NULL if it is only declared */
    size_t body_tokens;
    Declarations results, parameters;
    bool is_kernel;
    bool being_decoded;
    LaunchBounds bounds;
} PtxFunction;

typedef enum {
    SYMBOL_REGISTER,
    SYMBOL_REGISTER_RANGE, /* %r<9>, from which each register is made at its first use */
    SYMBOL_VARIABLE,
    SYMBOL_FUNCTION,
    SYMBOL_LABEL,
    SYMBOL_TARGETS
} SymbolKind;

typedef struct {
    SymbolKind kind;
    Declaration declared; /* a register has only a type */
    uint64_t value;       /* a slot, a count, an address within its space, or an instruction */
    PtxFunction *function;
    const uint32_t *targets;
} PtxSymbol;

typedef struct {
    const PtxToken *label;
    uint32_t *target;
} LabelUse;

typedef struct PtxScope PtxScope;
struct PtxScope {
    PtxScope *outer;
    Table names;          /* to indices among the parser's symbols */
    VEC(LabelUse) wanted; /* resolved when the scope closes */
};

typedef struct {
    uint64_t offset;
    uint64_t bits;
    unsigned bytes;
} InitialValue;

typedef struct {
    PtxLexer lexer;
    Context *cx;
    fw_sim_module *module;
    VEC(PtxSymbol *) symbols;
    PtxScope top, *scope;
    VEC(InitialValue) initial_values;
    Table places; /* a .loc's file, line and column, to its index in place_list */
    VEC(SourcePlace) place_list;
    size_t instruction_count;

    /* The kernel being decoded. */
    PtxKernel *kernel;
    Table constant_slots, shared_addresses;
    VEC(uint64_t) constants;
    uint64_t local_end;
    SourcePlace place;
    unsigned depth; /* of braces and calls */
} PtxParser;

/* declare.c */

PtxSymbol *ptx_define(PtxParser *p, const PtxToken *name, PtxSymbol symbol);
PtxSymbol *ptx_find_in(PtxParser *p, const PtxScope *scope, const PtxToken *name);
/* Searches outwards. NULL if the name is not declared. */
PtxSymbol *ptx_find(PtxParser *p, const PtxToken *name);
/* SPACE_GENERIC unless the token is a state space, like .shared. */
Space ptx_space_named(const PtxToken *token);
/* Reads a parameter's declaration, from its state space on. */
Declaration ptx_read_parameter(PtxParser *p);
/* Each reads a whole statement, from its first directive on. */
void ptx_declare_registers(PtxParser *p);
void ptx_declare_variables(PtxParser *p);
/* Gives a kernel's parameter its place, and declares it. */
void ptx_declare_kernel_parameter(PtxParser *p, const Declaration *parameter);
/* Adds a variable to the module's image, and returns its generic address. */
uint64_t ptx_add_to_image(PtxParser *p, const char *name, const Declaration *declared);
/* The address of a variable within its space. Static shared ones get theirs at their first use. */
uint64_t ptx_address_of(PtxParser *p, const PtxSymbol *variable);

/* operands.c */

/* Reads a literal, as the bits that it has as `type`. */
uint64_t ptx_read_constant(PtxParser *p, PtxType type);
Slot ptx_constant_slot(PtxParser *p, uint64_t value);
const PtxSymbol *ptx_read_register(PtxParser *p);
Slot ptx_read_value(PtxParser *p, PtxType type);
Slot ptx_read_predicate(PtxParser *p, bool *negated);
/* Reads a label, whose instruction is stored in *target by the time that its function ends. */
void ptx_read_label(PtxParser *p, uint32_t *target);
/* `letter` is one of those in forms.h. */
void ptx_read_operand(PtxParser *p, char letter, Instruction *in);
void ptx_read_operands(PtxParser *p, const Form *form, Instruction *in);
/* Passes the cache policy, if the instruction ends in one. */
void ptx_skip_policy(PtxParser *p, const Instruction *in);

/* sides.c */

unsigned ptx_count_sides(PtxOpcode opcode);
/* Reads the operands of parts[0], and makes its sides behind it. */
void ptx_read_sides(PtxParser *p, const Form *form, Instruction parts[1 + MAX_SIDES]);

/* body.c */

void ptx_decode_kernel(PtxParser *p, PtxFunction *function, PtxKernel *kernel);

#endif
