/* Turns an instruction's operands into slots, as the letters of its form direct. */
#include "sim/arithmetic/numbers.h"
#include "sim/ptx/parser.h"

Slot ptx_constant_slot(PtxParser *p, uint64_t value) {
    uint32_t index;
    if (!table_find(&p->constant_slots, &value, sizeof value, &index)) {
        index = p->constants.count;
        table_set(p->cx, &p->constant_slots, &value, sizeof value, index);
        VEC_PUSH(p->cx, p->constants, value);
    }
    return SLOT_CONSTANT + index;
}

uint64_t ptx_read_constant(PtxParser *p, PtxType type) {
    const PtxToken *at = p->lexer.at;
    PtxLiteral literal = ptx_literal(&p->lexer);
    if (literal.kind == LITERAL_INTEGER && !ptx_is_float(type))
        return type == PTX_PRED ? literal.bits != 0 : literal.bits;
    double value = literal.kind == LITERAL_INTEGER ? (double)(int64_t)literal.bits
                   : literal.kind == LITERAL_F32   ? float_of(literal.bits)
                                                   : double_of(literal.bits);
    if (type == PTX_F32 || type == PTX_B32)
        return literal.kind == LITERAL_F32 ? literal.bits : float_bits((float)value);
    if (type == PTX_F64 || type == PTX_B64) return double_bits(value);
    ptx_fail(&p->lexer, at, "this number does not suit the instruction's type");
}

static Slot special_slot(PtxParser *p, Slot row) {
    p->kernel->special_rows |= (uint64_t)1 << row;
    return row;
}

static Slot read_special_register(PtxParser *p, const PtxToken *name) {
    static const struct {
        const char *name;
        Slot row;
    } specials[] = {
        {"%tid", ROW_TID},
        {"%ntid", ROW_NTID},
        {"%ctaid", ROW_CTAID},
        {"%nctaid", ROW_NCTAID},
        {"%clusterid", ROW_CLUSTERID},
        {"%nclusterid", ROW_NCLUSTERID},
        {"%cluster_ctaid", ROW_CLUSTER_CTAID},
        {"%cluster_nctaid", ROW_CLUSTER_NCTAID},
        {"%cluster_ctarank", ROW_CLUSTER_CTARANK},
        {"%cluster_nctarank", ROW_CLUSTER_NCTARANK},
        {"%is_explicit_cluster", ROW_IS_EXPLICIT_CLUSTER},
        {"%laneid", ROW_LANEID},
        {"%warpid", ROW_WARPID},
        {"%lanemask_eq", ROW_LANEMASK_EQ},
        {"%lanemask_lt", ROW_LANEMASK_LT},
        {"%lanemask_le", ROW_LANEMASK_LE},
        {"%lanemask_gt", ROW_LANEMASK_GT},
        {"%lanemask_ge", ROW_LANEMASK_GE},
        {"%dynamic_smem_size", ROW_DYNAMIC_SHARED_BYTES},
        {"%reserved_smem_offset_1", ROW_RESERVED_SHARED_ADDRESS},
        {"%envreg1", ROW_GRID_WORKSPACE_HIGH},
        {"%envreg2", ROW_GRID_WORKSPACE_LOW},
        {"%clock", ROW_CLOCK},
        {"%clock64", ROW_CLOCK},
        {"%globaltimer", ROW_CLOCK},
    };
    if (ptx_is(name, "WARP_SZ")) return ptx_constant_slot(p, WARP_SIZE);
    for (size_t i = 0; i < COUNT_OF(specials); i++) {
        if (!ptx_is(name, specials[i].name)) continue;
        Slot row = specials[i].row;
        if (row >= ROW_LANEID || ptx_accept(&p->lexer, ".x")) return special_slot(p, row);
        if (ptx_accept(&p->lexer, ".y")) return special_slot(p, row + 1);
        if (ptx_accept(&p->lexer, ".z")) return special_slot(p, row + 2);
        ptx_fail_expected(&p->lexer, ".x, .y or .z");
    }
    ptx_fail(&p->lexer, name, "`%.*s` is neither declared nor known to the simulator",
             SPELLING(name));
}

const PtxSymbol *ptx_read_register(PtxParser *p) {
    const PtxToken *name = ptx_take(&p->lexer, PTX_TOKEN_NAME, "a register");
    const PtxSymbol *symbol = ptx_find(p, name);
    if (symbol && symbol->kind == SYMBOL_FUNCTION)
        ptx_fail(&p->lexer, name, "the simulator cannot take the address of the function `%.*s`",
                 SPELLING(name));
    if (!symbol || symbol->kind != SYMBOL_REGISTER)
        ptx_fail(&p->lexer, name, "`%.*s` is not a declared register", SPELLING(name));
    return symbol;
}

Slot ptx_read_value(PtxParser *p, PtxType type) {
    const PtxToken *at = p->lexer.at;
    if (at->kind != PTX_TOKEN_NAME) return ptx_constant_slot(p, ptx_read_constant(p, type));
    if (!ptx_find(p, at)) return read_special_register(p, p->lexer.at++);
    const PtxSymbol *symbol = ptx_read_register(p);
    if ((symbol->declared.type == PTX_PRED) != (type == PTX_PRED))
        ptx_fail(&p->lexer, at, "`%.*s` must %sbe a predicate", SPELLING(at),
                 type == PTX_PRED ? "" : "not ");
    return (Slot)symbol->value;
}

Slot ptx_read_predicate(PtxParser *p, bool *negated) {
    *negated = ptx_accept(&p->lexer, "!");
    return ptx_read_value(p, PTX_PRED);
}

void ptx_read_label(PtxParser *p, uint32_t *target) {
    const PtxToken *label = ptx_take(&p->lexer, PTX_TOKEN_NAME, "a label");
    LabelUse use = {.label = label};
    use.target = target;
    VEC_PUSH(p->cx, p->scope->wanted, use);
}

static void add_result(PtxParser *p, Instruction *in) {
    if (in->result_count == MAX_OPERANDS) ptx_fail_expected(&p->lexer, "fewer operands");
    in->results[in->result_count++] =
        ptx_accept(&p->lexer, "_") ? ROW_SINK : (Slot)ptx_read_register(p)->value;
}

static void add_source(PtxParser *p, Instruction *in, Slot slot) {
    if (in->source_count == MAX_OPERANDS) ptx_fail_expected(&p->lexer, "fewer operands");
    in->sources[in->source_count++] = slot;
}

/* One operand, or several in braces. */
static void read_vector(PtxParser *p, Instruction *in, bool results) {
    bool braces = ptx_accept(&p->lexer, "{");
    do {
        if (results)
            add_result(p, in);
        else
            add_source(p, in, ptx_read_value(p, in->type));
    } while (braces && ptx_accept(&p->lexer, ","));
    if (braces) ptx_expect(&p->lexer, "}");
}

static void read_moved(PtxParser *p, Instruction *in, bool results) {
    enum { MAX_MOVED = 128 };
    unsigned count = moved_count(in);
    if (count > MAX_MOVED)
        ptx_fail(&p->lexer, p->lexer.at, "the repeat count is too large for this shape");
    Slot *slots = NEW_ARRAY(p->cx, Slot, count);
    bool braces = ptx_accept(&p->lexer, "{");
    for (unsigned i = 0; i < count; i++) {
        slots[i] = results ? (Slot)ptx_read_register(p)->value : ptx_read_value(p, in->type);
        if ((braces && ptx_accept(&p->lexer, ",")) != (i + 1 < count))
            ptx_fail(&p->lexer, p->lexer.at, "the vector does not suit the instruction");
    }
    if (braces) ptx_expect(&p->lexer, "}");
    in->moved = slots;
}

static const PtxSymbol *next_symbol(PtxParser *p, SymbolKind kind) {
    const PtxToken *at = p->lexer.at;
    const PtxSymbol *symbol = at->kind == PTX_TOKEN_NAME ? ptx_find(p, at) : NULL;
    return symbol && symbol->kind == kind ? symbol : NULL;
}

/* Reads "variable + 4" into the offset, and returns the slot to add to that. */
static Slot read_variable_address(PtxParser *p, const PtxSymbol *variable, Instruction *in) {
    p->lexer.at++;
    in->offset = ptx_address_of(p, variable) + ptx_displacement(&p->lexer);
    bool dynamic = variable->declared.space == SPACE_SHARED && variable->declared.unsized;
    return dynamic ? special_slot(p, ROW_DYNAMIC_SHARED_ADDRESS) : ptx_constant_slot(p, 0);
}

static void read_coordinates(PtxParser *p, Instruction *in) {
    ptx_expect(&p->lexer, ",");
    ptx_expect(&p->lexer, "{");
    for (unsigned axis = 0; axis < in->modifier[MOD_RANK]; axis++) {
        if (axis > 0) ptx_expect(&p->lexer, ",");
        add_source(p, in, ptx_read_value(p, PTX_S32));
    }
    ptx_expect(&p->lexer, "}");
}

static void read_address(PtxParser *p, Instruction *in, bool has_coordinates) {
    PtxLexer *lexer = &p->lexer;
    ptx_expect(lexer, "[");
    const PtxToken *at = lexer->at;
    const PtxSymbol *variable = next_symbol(p, SYMBOL_VARIABLE);
    in->base_mask = UINT64_MAX;
    if (variable) {
        Space named = in->modifier[MOD_SPACE], actual = variable->declared.space;
        if (named && named != actual && !(named == SPACE_PARAM && actual == SPACE_LOCAL))
            ptx_fail(lexer, at, "`%.*s` is in another state space", SPELLING(at));
        in->modifier[MOD_SPACE] = actual;
        in->base = read_variable_address(p, variable, in);
    } else if (at->kind == PTX_TOKEN_NAME) {
        const PtxSymbol *base = ptx_read_register(p);
        in->base = (Slot)base->value;
        in->base_mask = low_mask(ptx_bits(base->declared.type));
        in->offset = ptx_displacement(lexer);
    } else {
        in->base = ptx_constant_slot(p, ptx_integer(lexer, UINT64_MAX));
    }
    if (has_coordinates) read_coordinates(p, in);
    ptx_expect(lexer, "]");
}

static void read_targets(PtxParser *p, Instruction *in) {
    const PtxSymbol *list = next_symbol(p, SYMBOL_TARGETS);
    if (!list) ptx_fail_expected(&p->lexer, "the label of a .branchtargets list");
    p->lexer.at++;
    in->targets = list->targets;
    in->target_count = (uint32_t)list->value;
}

void ptx_read_operand(PtxParser *p, char letter, Instruction *in) {
    const PtxSymbol *variable = letter == 'n' ? next_symbol(p, SYMBOL_VARIABLE) : NULL;
    if (variable) {
        add_source(p, in, read_variable_address(p, variable, in));
        return;
    }
    switch (letter) {
    case 'd':
    case 'D':
        add_result(p, in);
        if (letter == 'D' && ptx_accept(&p->lexer, "|")) add_result(p, in);
        break;
    case 'V':
    case 'v':
    case 'n': read_vector(p, in, letter == 'V'); break;
    case 'W':
    case 'w': read_moved(p, in, letter == 'W'); break;
    case 'a': add_source(p, in, ptx_read_value(p, in->type)); break;
    case 's': add_source(p, in, ptx_read_value(p, in->source_type)); break;
    case 'p': add_source(p, in, ptx_read_predicate(p, &in->predicate_negated)); break;
    case 'm':
    case 'c': read_address(p, in, letter == 'c'); break;
    case 't': read_targets(p, in); break;
    case 'l': {
        uint32_t *target = NEW(p->cx, uint32_t);
        ptx_read_label(p, target);
        in->targets = target;
        in->target_count = 1;
        break;
    }
    default: add_source(p, in, ptx_read_value(p, PTX_U64)); break;
    }
}

static void check_vectors(PtxParser *p, const Form *form, const Instruction *in) {
    unsigned elements = vector_length(in);
    unsigned parts = (unsigned)in->result_count * in->source_count;
    bool fits = true;
    if (in->opcode == PTX_LOAD || in->opcode == PTX_STORE)
        fits = in->result_count + in->source_count == (int)elements &&
               elements * ptx_bits(in->type) <= 256;
    else if (in->opcode == PTX_ATOMIC && in->variant == ATOMIC_COMBINE)
        fits = in->source_count == elements &&
               (!in->result_count || in->result_count == elements) &&
               elements * ptx_bits(in->type) <= 128;
    else if (in->opcode == PTX_LOAD_MATRIX || in->opcode == PTX_STORE_MATRIX)
        fits = in->result_count + in->source_count == in->modifier[MOD_MATRICES];
    else if (in->opcode == PTX_MMA)
        fits = in->result_count == ptx_bits(in->type) / 8 &&
               in->source_count == 3 * (in->variant + 1) + in->result_count;
    else if (form->operands[0] && strcmp(form->operands + 1, "n") == 0 && parts > 1)
        fits = form->operands[0] == 'V' && (parts == 2 || parts == 4) &&
               (in->result_count == 1 || in->source_count == 1) && ptx_bits(in->type) >= parts * 8;
    if (!fits) ptx_fail(&p->lexer, p->lexer.at, "the vector does not suit the instruction");
}

/* Whether the operand after the next comma is a name or number with another comma behind it. */
static bool two_more_operands(const PtxToken *at) {
    return ptx_is(at, ",") && at[1].kind != PTX_TOKEN_END && ptx_is(at + 2, ",");
}

void ptx_skip_policy(PtxParser *p, const Instruction *in) {
    if (in->modifier[MOD_POLICY] && ptx_accept(&p->lexer, ",")) ptx_read_value(p, PTX_U64);
}

void ptx_read_operands(PtxParser *p, const Form *form, Instruction *in) {
    for (const char *letter = form->operands; *letter; letter++) {
        if (*letter == '?' && !ptx_is(p->lexer.at, ",")) break;
        if (*letter == '?' || (*letter == 'o' && !two_more_operands(p->lexer.at))) continue;
        if (letter != form->operands) ptx_expect(&p->lexer, ",");
        ptx_read_operand(p, *letter, in);
    }
    ptx_skip_policy(p, in);
    check_vectors(p, form, in);
}
