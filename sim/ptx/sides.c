/* Reads the instructions that have sides. A side is a load, a store or a use of an mbarrier that
 * follows its instruction in the code and never runs by itself. It gives one of the instruction's
 * accesses the form that the checks of memory know. */
#include "sim/ptx/parser.h"

unsigned ptx_count_sides(PtxOpcode opcode) {
    switch (opcode) {
    case PTX_COPY:
    case PTX_ASYNC_STORE: return COPY_DESTINATION;
    case PTX_BULK_LOAD: return BULK_MBARRIER;
    case PTX_BULK_STORE: return BULK_MAP;
    case PTX_LOAD_MATRIX:
    case PTX_STORE_MATRIX:
    case PTX_TMEM_MMA:
    case PTX_WGMMA: return MATRIX_SIDE;
    case PTX_TMEM_ALLOCATE: return SLOT_SIDE;
    default: return 0;
    }
}

static void make_side(Instruction *side, PtxOpcode opcode, PtxType type, Space space) {
    side->opcode = opcode;
    side->type = type;
    side->modifier[MOD_SPACE] = space;
}

static void read_next(PtxParser *p, char letter, Instruction *in) {
    ptx_expect(&p->lexer, ",");
    ptx_read_operand(p, letter, in);
}

static void read_signal(PtxParser *p, Instruction *signal) {
    make_side(signal, PTX_MBARRIER, PTX_B64, signal->modifier[MOD_SPACE]);
    signal->variant = MBARRIER_COMPLETE;
    signal->transfers = true;
    read_next(p, 'm', signal);
}

/* Whether a comma comes next, and what follows it is not the cache policy. */
static bool has_source_size(const PtxToken *at, const Instruction *copy) {
    if (!ptx_is(at, ",")) return false;
    return !copy->modifier[MOD_POLICY] || (at[1].kind != PTX_TOKEN_END && !ptx_is(at + 2, ";"));
}

/* Its source is the number of bytes to read, or, if its source_type is PTX_PRED, whether to read
 * none. */
static void read_copy(PtxParser *p, Instruction *copy) {
    PtxLexer *lexer = &p->lexer;
    make_side(&copy[COPY_DESTINATION], PTX_STORE, PTX_B32, SPACE_SHARED);
    make_side(&copy[COPY_SOURCE], PTX_LOAD, PTX_B32, SPACE_GLOBAL);
    ptx_read_operand(p, 'm', &copy[COPY_DESTINATION]);
    read_next(p, 'm', &copy[COPY_SOURCE]);
    ptx_expect(lexer, ",");
    const PtxToken *at = lexer->at;
    uint8_t bytes = (uint8_t)ptx_integer(lexer, UINT8_MAX);
    bool through_l1 = copy->variant == 0;
    if (bytes != 16 && !(through_l1 && (bytes == 4 || bytes == 8)))
        ptx_fail(lexer, at, "this copy must be of %s16 bytes", through_l1 ? "4, 8 or " : "");
    copy->copy_bytes = copy[COPY_SOURCE].copy_bytes = copy[COPY_DESTINATION].copy_bytes = bytes;
    if (has_source_size(lexer->at, copy)) {
        at = lexer->at + 1;
        const PtxSymbol *symbol = at->kind == PTX_TOKEN_NAME ? ptx_find(p, at) : NULL;
        if (ptx_is(at, "!") || (symbol && symbol->declared.type == PTX_PRED))
            copy->source_type = PTX_PRED;
        read_next(p, copy->source_type == PTX_PRED ? 'p' : 'u', copy);
    } else {
        copy->sources[copy->source_count++] = ptx_constant_slot(p, bytes);
    }
    ptx_skip_policy(p, copy);
}

/* Its sides have all the operands. */
static void read_async_store(PtxParser *p, const Form *form, Instruction *parts) {
    Instruction *store = &parts[COPY_DESTINATION];
    store->transfers = true;
    store->opcode = PTX_STORE;
    ptx_read_operands(p, form, store);
    store->copy_bytes = (uint8_t)(vector_length(store) * ptx_bits(store->type) / 8);
    if (store->copy_bytes > 16)
        ptx_fail(&p->lexer, p->lexer.at, "the vector does not suit the instruction");
    read_signal(p, &parts[STORE_MBARRIER]);
}

static void read_bulk_copy(PtxParser *p, Instruction *copy) {
    Instruction *shared = &copy[BULK_SHARED], *global = &copy[BULK_GLOBAL], *map = &copy[BULK_MAP];
    bool loads = copy->opcode == PTX_BULK_LOAD, mapped = copy->modifier[MOD_RANK];
    if (copy->modifier[MOD_SPACE] != SPACE_SHARED ||
        (copy->reaches_cluster ? !loads : copy->modifier[MOD_MULTICAST]))
        ptx_fail(&p->lexer, p->lexer.at, "the state spaces do not suit this bulk copy");
    make_side(shared, loads ? PTX_STORE : PTX_LOAD, PTX_B8, SPACE_SHARED);
    make_side(global, loads ? PTX_LOAD : PTX_STORE, PTX_B8, SPACE_GLOBAL);
    make_side(map, PTX_LOAD, PTX_B8, SPACE_GENERIC);
    shared->async_proxy = global->async_proxy = true;
    shared->copy_bytes = global->copy_bytes = 16;
    shared->transfers = loads;
    if (loads) {
        ptx_read_operand(p, 'm', shared);
        ptx_expect(&p->lexer, ",");
    }
    ptx_read_operand(p, mapped ? 'c' : 'm', mapped ? map : global);
    if (!loads) read_next(p, 'm', shared);
    if (!mapped) read_next(p, 'u', copy);
    copy->source_count = BULK_BLOCK_MASK;
    if (loads) read_signal(p, &copy[BULK_MBARRIER]);
    if (copy->modifier[MOD_MULTICAST]) read_next(p, 'u', copy);
    ptx_skip_policy(p, copy);
}

static void read_matrix_access(PtxParser *p, const Form *form, Instruction *in) {
    PtxOpcode opcode = in->opcode == PTX_LOAD_MATRIX ? PTX_LOAD : PTX_STORE;
    make_side(&in[MATRIX_SIDE], opcode, PTX_B16, SPACE_SHARED);
    ptx_read_operands(p, form, in);
}

static void read_registers(PtxParser *p, Slot *slots, unsigned count) {
    ptx_expect(&p->lexer, "{");
    for (unsigned i = 0; i < count; i++) {
        slots[i] = (Slot)ptx_read_register(p)->value;
        ptx_expect(&p->lexer, i + 1 < count ? "," : "}");
    }
}

/* An immediate that is 1 or `other`. */
static Slot read_choice(PtxParser *p, int other) {
    ptx_expect(&p->lexer, ",");
    const PtxToken *at = p->lexer.at;
    uint64_t value = ptx_read_constant(p, PTX_S64);
    if (value != 1 && (int64_t)value != other)
        ptx_fail(&p->lexer, at, "this must be 1 or %d", other);
    return ptx_constant_slot(p, value);
}

static void read_wgmma(PtxParser *p, Instruction *in) {
    PtxLexer *lexer = &p->lexer;
    make_side(&in[MATRIX_SIDE], PTX_LOAD, PTX_B8, SPACE_SHARED);
    in[MATRIX_SIDE].async_proxy = p->kernel->has_wgmma = true;
    Slot *accumulators = NEW_ARRAY(p->cx, Slot, accumulator_count(in));
    read_registers(p, accumulators, accumulator_count(in));
    in->accumulators = accumulators;
    ptx_expect(lexer, ",");
    in->source_count = WGMMA_A;
    ptx_read_operand(p, ptx_is(lexer->at, "{") ? 'v' : 'u', in);
    if (has_a_in_registers(in) && in->source_count != WGMMA_A + 4)
        ptx_fail(lexer, lexer->at, "the vector does not suit the instruction");
    ptx_expect(lexer, ",");
    in->sources[WGMMA_B] = ptx_read_value(p, PTX_U64);
    ptx_expect(lexer, ",");
    in->sources[WGMMA_KEEPS_D] = ptx_read_predicate(p, &in->predicate_negated);
    in->sources[WGMMA_SCALE_A] = read_choice(p, -1);
    in->sources[WGMMA_SCALE_B] = read_choice(p, -1);
    in->sources[WGMMA_TRANSPOSE_A] =
        has_a_in_registers(in) ? ptx_constant_slot(p, 0) : read_choice(p, 0);
    in->sources[WGMMA_TRANSPOSE_B] = read_choice(p, 0);
}

static void read_allocation(PtxParser *p, const Form *form, Instruction *in) {
    make_side(&in[SLOT_SIDE], PTX_STORE, PTX_B32, SPACE_SHARED);
    ptx_read_operands(p, form, in);
}

static Slot read_next_integer(PtxParser *p) {
    ptx_expect(&p->lexer, ",");
    return ptx_read_value(p, PTX_U64);
}

static void read_tmem_mma(PtxParser *p, Instruction *in) {
    enum { MAX_SCALE = 15 };
    PtxLexer *lexer = &p->lexer;
    make_side(&in[MATRIX_SIDE], PTX_LOAD, PTX_B8, SPACE_SHARED);
    in[MATRIX_SIDE].async_proxy = true;
    in->source_count = MMA_SOURCES;
    for (unsigned i = 0; i < MMA_SOURCES; i++) in->sources[i] = ptx_constant_slot(p, 0);
    ptx_read_operand(p, 'm', in);
    ptx_expect(lexer, ",");
    in->variant = ptx_is(lexer->at, "[");
    if (in->variant)
        ptx_read_operand(p, 'm', &in[MATRIX_SIDE]);
    else
        in->sources[MMA_A] = ptx_read_value(p, PTX_U64);
    in->sources[MMA_B] = read_next_integer(p);
    in->sources[MMA_DESCRIPTOR] = read_next_integer(p);
    ptx_expect(lexer, ",");
    if (ptx_accept(lexer, "{")) {
        in->sources[MMA_MASK] = ptx_read_value(p, PTX_U64);
        for (unsigned i = MMA_MASK + 1; i < MMA_SOURCES; i++) in->sources[i] = read_next_integer(p);
        ptx_expect(lexer, "}");
        ptx_expect(lexer, ",");
    }
    in->sources[MMA_KEEPS_D] = ptx_read_predicate(p, &in->predicate_negated);
    if (ptx_accept(lexer, ","))
        in->sources[MMA_SCALE_D] = ptx_constant_slot(p, ptx_integer(lexer, MAX_SCALE));
}

void ptx_read_sides(PtxParser *p, const Form *form, Instruction parts[1 + MAX_SIDES]) {
    unsigned count = ptx_count_sides(parts->opcode);
    for (unsigned i = 1; i <= count; i++) parts[i] = *parts;
    parts->sides = (uint8_t)count;
    switch (parts->opcode) {
    case PTX_COPY: read_copy(p, parts); break;
    case PTX_ASYNC_STORE: read_async_store(p, form, parts); break;
    case PTX_BULK_LOAD:
    case PTX_BULK_STORE: read_bulk_copy(p, parts); break;
    case PTX_WGMMA: read_wgmma(p, parts); break;
    case PTX_TMEM_ALLOCATE: read_allocation(p, form, parts); break;
    case PTX_TMEM_MMA: read_tmem_mma(p, parts); break;
    default: read_matrix_access(p, form, parts); break;
    }
}
