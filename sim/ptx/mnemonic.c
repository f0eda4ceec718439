/* Matching mnemonics against forms (see mnemonic.h), and the forms that the machine runs itself. */
#include "sim/ptx/mnemonic.h"

#include <stdlib.h>
#include <string.h>

enum {
    MEMORY_TYPES = PLAIN_TYPES | BYTE_TYPES | TYPE(B8),
    ORDERED = GROUP(SPACE) | GROUP(SEMANTICS) | GROUP(SCOPE) | GROUP(HINT) | GROUP(POLICY),
    ATOMIC_TYPES = LONG_TYPES | TYPE(B32) | TYPE(B64),
    BARRIER = GROUP(SCOPE) | GROUP(ALIGNED),
    MBARRIER = GROUP(SPACE) | GROUP(SEMANTICS) | GROUP(SCOPE),
    ASYNC_TYPES = ATOMIC_TYPES | REAL_TYPES,
    HINTED = GROUP(HINT) | GROUP(POLICY),
    TENSOR = GROUP(SPACE) | GROUP(RANK),
    FACTOR_TYPES = TYPE(F16) | TYPE(BF16),
    FLOAT_REDUX = GROUP(ABS) | GROUP(NAN)
};

static const Form machine_forms[] = {
    {"ld|ldu", "Vm", MEMORY_TYPES, ORDERED | GROUP(VECTOR) | GROUP(NC), .opcode = PTX_LOAD},
    {"st", "mv", MEMORY_TYPES, ORDERED | GROUP(VECTOR), .opcode = PTX_STORE},
    {"atom.cas", "dmaa", BIT_TYPES, ORDERED, .opcode = PTX_ATOMIC,
     .first_variant = ATOMIC_COMPARE_AND_SWAP},
    {"atom", "dma", ATOMIC_TYPES, ORDERED, GROUP(COMBINE), .opcode = PTX_ATOMIC},
    {"red", "ma", ATOMIC_TYPES, ORDERED, GROUP(COMBINE), .opcode = PTX_ATOMIC},
    {"atom.add", "Vmv", FLOAT_TYPES, ORDERED | GROUP(VECTOR), .opcode = PTX_ATOMIC},
    {"red.add", "mv", FLOAT_TYPES, ORDERED | GROUP(VECTOR), .opcode = PTX_ATOMIC},
    {"fence|membar", "", 0, GROUP(SEMANTICS), GROUP(SCOPE), .opcode = PTX_FENCE},
    {"cp.async.ca|cg.shared.global", "", 0, HINTED, .opcode = PTX_COPY},
    {"cp.async.ca|cg.shared::cta.global", "", 0, HINTED, .opcode = PTX_COPY},
    {"cp.async.commit_group|wait_all", "", .opcode = PTX_COPY_GROUP},
    {"cp.async.wait_group", "u", .opcode = PTX_COPY_GROUP, .first_variant = COPY_WAIT_GROUP},
    {"cp.async.mbarrier.arrive", "m", TYPE(B64), GROUP(SPACE), .opcode = PTX_MBARRIER,
     .first_variant = MBARRIER_AWAIT_COPIES},
    {"cp.async.mbarrier.arrive.noinc", "m", TYPE(B64), GROUP(SPACE), .opcode = PTX_MBARRIER,
     .first_variant = MBARRIER_ARRIVE_ON_COPIES},
    {"cp.async.bulk.global.mbarrier::complete_tx::bytes", "", 0, HINTED | GROUP(MULTICAST),
     GROUP(SPACE), .opcode = PTX_BULK_LOAD},
    {"cp.async.bulk.tensor.global.mbarrier::complete_tx::bytes", "", 0, HINTED | GROUP(MULTICAST),
     TENSOR, .opcode = PTX_BULK_LOAD},
    {"cp.async.bulk.global.bulk_group", "", 0, HINTED, GROUP(SPACE), .opcode = PTX_BULK_STORE},
    {"cp.async.bulk.tensor.global.bulk_group", "", 0, HINTED, TENSOR, .opcode = PTX_BULK_STORE},
    {"cp.async.bulk.commit_group", "", .opcode = PTX_BULK_GROUP},
    {"cp.async.bulk.wait_group", "u", .opcode = PTX_BULK_GROUP, .first_variant = BULK_WAIT},
    {"cp.async.bulk.wait_group.read", "u", .opcode = PTX_BULK_GROUP,
     .first_variant = BULK_WAIT_READ},
    {"fence|membar.proxy.async", "", 0, GROUP(SPACE), .opcode = PTX_PROXY_FENCE},
    {"fence.proxy.async::generic.release.sync_restrict::shared::cta.cluster", "",
     .opcode = PTX_PROXY_FENCE},
    {"fence.proxy.async::generic.acquire.sync_restrict::shared::cluster.cluster", "",
     .opcode = PTX_PROXY_FENCE},
    {"mbarrier.init", "mu", TYPE(B64), GROUP(SPACE), .opcode = PTX_MBARRIER},
    {"mbarrier.inval", "m", TYPE(B64), GROUP(SPACE), .opcode = PTX_MBARRIER,
     .first_variant = MBARRIER_INVAL},
    {"mbarrier.arrive", "dm?u", TYPE(B64), MBARRIER, .opcode = PTX_MBARRIER,
     .first_variant = MBARRIER_ARRIVE},
    {"mbarrier.arrive.expect_tx", "dmu", TYPE(B64), MBARRIER, .opcode = PTX_MBARRIER,
     .first_variant = MBARRIER_ARRIVE_EXPECT},
    {"mbarrier.expect_tx|complete_tx", "mu", TYPE(B64), MBARRIER, .opcode = PTX_MBARRIER,
     .first_variant = MBARRIER_EXPECT},
    {"mbarrier.test_wait|try_wait", "dmu?u", TYPE(B64), MBARRIER, .opcode = PTX_MBARRIER,
     .first_variant = MBARRIER_TEST_WAIT},
    {"mbarrier.test_wait|try_wait.parity", "dmu?u", TYPE(B64), MBARRIER, .opcode = PTX_MBARRIER,
     .first_variant = MBARRIER_TEST_WAIT},
    {"fence.mbarrier_init.release.cluster", "", .opcode = PTX_INIT_FENCE},
    {"st.async.mbarrier::complete_tx::bytes", "mv", ASYNC_TYPES, GROUP(SPACE) | GROUP(VECTOR),
     .opcode = PTX_ASYNC_STORE},
    {"st.async.weak.mbarrier::complete_tx::bytes", "mv", ASYNC_TYPES, GROUP(SPACE) | GROUP(VECTOR),
     .opcode = PTX_ASYNC_STORE},
    {"bra", "l", 0, GROUP(HINT), .opcode = PTX_BRANCH},
    {"brx.idx", "ut", 0, GROUP(HINT), .opcode = PTX_BRANCH},
    {"exit|ret", "", 0, GROUP(HINT), .opcode = PTX_EXIT},
    {"trap|brkpt", "", .opcode = PTX_TRAP},
    {"mma.sync.aligned.m16n8k8|m16n8k16.row.col", "Vvvv", TYPE(F32), .source_types = FACTOR_TYPES,
     .opcode = PTX_MMA},
    {"mma.sync.aligned.m16n8k8|m16n8k16.row.col", "Vvvv", TYPE(F16), .source_types = TYPE(F16),
     .opcode = PTX_MMA},
    {"wgmma.mma_async.sync.aligned", "", TYPE(F32), 0, GROUP(COLUMNS), .source_types = FACTOR_TYPES,
     .opcode = PTX_WGMMA},
    {"ldmatrix.sync.aligned.m8n8", "Vm", TYPE(B16), GROUP(SPACE) | GROUP(TRANSPOSE),
     GROUP(MATRICES), .opcode = PTX_LOAD_MATRIX},
    {"stmatrix.sync.aligned.m8n8", "mv", TYPE(B16), GROUP(SPACE) | GROUP(TRANSPOSE),
     GROUP(MATRICES), .opcode = PTX_STORE_MATRIX},
    {"movmatrix.sync.aligned.m8n8.trans", "da", TYPE(B16), .opcode = PTX_MOVE_MATRIX},
    {"wgmma.fence|commit_group.sync.aligned", "", .opcode = PTX_WGMMA_GROUP},
    {"wgmma.wait_group.sync.aligned", "u", .opcode = PTX_WGMMA_GROUP, .first_variant = WGMMA_WAIT},
    {"setmaxnreg.dec|inc.sync.aligned", "u", TYPE(U32), .opcode = PTX_SET_REGISTERS},
    {"tcgen05.alloc.cta_group::1.sync.aligned", "mu", TYPE(B32), GROUP(SPACE),
     .opcode = PTX_TMEM_ALLOCATE},
    {"tcgen05.dealloc.cta_group::1.sync.aligned", "uu", TYPE(B32), .opcode = PTX_TMEM_FREE},
    {"tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned", "",
     .opcode = PTX_TMEM_RELINQUISH},
    {"tcgen05.ld.sync.aligned.32x32b|16x64b|16x128b|16x256b", "Wm", TYPE(B32), GROUP(PACK),
     GROUP(REPEAT), .opcode = PTX_TMEM_LOAD},
    {"tcgen05.ld.sync.aligned.16x32bx2", "Wmu", TYPE(B32), GROUP(PACK), GROUP(REPEAT),
     .opcode = PTX_TMEM_LOAD, .first_variant = SHAPE_16X32X2},
    {"tcgen05.st.sync.aligned.32x32b|16x64b|16x128b|16x256b", "mw", TYPE(B32), GROUP(UNPACK),
     GROUP(REPEAT), .opcode = PTX_TMEM_STORE},
    {"tcgen05.st.sync.aligned.16x32bx2", "muw", TYPE(B32), GROUP(UNPACK), GROUP(REPEAT),
     .opcode = PTX_TMEM_STORE, .first_variant = SHAPE_16X32X2},
    {"tcgen05.wait::ld|wait::st.sync.aligned", "", .opcode = PTX_TMEM_WAIT},
    {"tcgen05.fence::before_thread_sync|fence::after_thread_sync", "", .opcode = PTX_TMEM_FENCE},
    {"tcgen05.mma.cta_group::1.kind::f16", "", .opcode = PTX_TMEM_MMA},
    {"tcgen05.commit.cta_group::1.mbarrier::arrive::one", "m", TYPE(B64), GROUP(SPACE),
     .opcode = PTX_MBARRIER, .first_variant = MBARRIER_COMMIT},
    {"bar.warp.sync", "u", .opcode = PTX_WARP_BARRIER},
    {"barrier.cluster.wait|arrive", "", 0, GROUP(SEMANTICS) | GROUP(ALIGNED),
     .opcode = PTX_CLUSTER_BARRIER},
    {"barrier.sync|arrive", "u?u", 0, BARRIER, .opcode = PTX_BARRIER},
    {"barrier.red.and|or|popc", "duop", TYPE(PRED) | TYPE(U32), BARRIER, .opcode = PTX_BARRIER,
     .first_variant = BARRIER_AND},
    {"bar.sync|arrive", "u?u", 0, BARRIER, .opcode = PTX_BARRIER},
    {"bar.red.and|or|popc", "duop", TYPE(PRED) | TYPE(U32), BARRIER, .opcode = PTX_BARRIER,
     .first_variant = BARRIER_AND},
    {"shfl.sync.up|down|bfly|idx", "Dauuu", TYPE(B32), .opcode = PTX_SHUFFLE},
    {"vote.sync.all|any|uni|ballot", "dpu", TYPE(PRED) | TYPE(B32), .opcode = PTX_VOTE},
    {"match.sync.any|all", "Dau", TYPE(B32) | TYPE(B64), .opcode = PTX_MATCH},
    {"redux.sync", "dau", WORD_TYPES | TYPE(B32), 0, GROUP(COMBINE), .opcode = PTX_REDUX},
    {"redux.sync", "dau", TYPE(F32), FLOAT_REDUX, GROUP(COMBINE), .opcode = PTX_REDUX},
    {"elect.sync", "Du", .opcode = PTX_ELECT},
    {0},
};

typedef struct {
    ModifierGroup group;
    uint8_t value;
    const char *words;
} Modifier;

enum {
    IS_UNEQUAL = IS_LESS | IS_GREATER,
    ACQUIRE = SEMANTICS_STRONG | SEMANTICS_ACQUIRE,
    RELEASE = SEMANTICS_STRONG | SEMANTICS_RELEASE
};

static const Modifier modifiers[] = {
    {MOD_ROUND, ROUND_NEAREST, "rn"},
    {MOD_ROUND, ROUND_ZERO, "rz"},
    {MOD_ROUND, ROUND_DOWN, "rm"},
    {MOD_ROUND, ROUND_UP, "rp"},
    {MOD_ROUND_INT, ROUND_NEAREST, "rni"},
    {MOD_ROUND_INT, ROUND_ZERO, "rzi"},
    {MOD_ROUND_INT, ROUND_DOWN, "rmi"},
    {MOD_ROUND_INT, ROUND_UP, "rpi"},
    {MOD_FTZ, 1, "ftz"},
    {MOD_SAT, 1, "sat"},
    {MOD_SATFINITE, 1, "satfinite"},
    {MOD_RELU, 1, "relu"},
    {MOD_NAN, 1, "NaN"},
    {MOD_ABS, 1, "abs"},
    {MOD_XORSIGN, 1, "xorsign"},
    {MOD_CARRY, 1, "cc"},
    {MOD_COMPARE, IS_EQUAL, "eq"},
    {MOD_COMPARE, IS_UNEQUAL, "ne"},
    {MOD_COMPARE, IS_LESS, "lt|lo"},
    {MOD_COMPARE, IS_LESS | IS_EQUAL, "le|ls"},
    {MOD_COMPARE, IS_GREATER, "gt|hi"},
    {MOD_COMPARE, IS_GREATER | IS_EQUAL, "ge|hs"},
    {MOD_COMPARE, IS_UNORDERED | IS_EQUAL, "equ"},
    {MOD_COMPARE, IS_UNORDERED | IS_UNEQUAL, "neu"},
    {MOD_COMPARE, IS_UNORDERED | IS_LESS, "ltu"},
    {MOD_COMPARE, IS_UNORDERED | IS_LESS | IS_EQUAL, "leu"},
    {MOD_COMPARE, IS_UNORDERED | IS_GREATER, "gtu"},
    {MOD_COMPARE, IS_UNORDERED | IS_GREATER | IS_EQUAL, "geu"},
    {MOD_COMPARE, IS_UNEQUAL | IS_EQUAL, "num"},
    {MOD_COMPARE, IS_UNORDERED, "nan"},
    {MOD_COMBINE, COMBINE_AND, "and"},
    {MOD_COMBINE, COMBINE_OR, "or"},
    {MOD_COMBINE, COMBINE_XOR, "xor"},
    {MOD_COMBINE, COMBINE_ADD, "add"},
    {MOD_COMBINE, COMBINE_MIN, "min"},
    {MOD_COMBINE, COMBINE_MAX, "max"},
    {MOD_COMBINE, COMBINE_INC, "inc"},
    {MOD_COMBINE, COMBINE_DEC, "dec"},
    {MOD_COMBINE, COMBINE_EXCHANGE, "exch"},
    {MOD_SPACE, SPACE_GLOBAL, "global"},
    {MOD_SPACE, SPACE_SHARED, "shared|shared::cta"},
    {MOD_SPACE, SPACE_CLUSTER, "shared::cluster"},
    {MOD_SPACE, SPACE_LOCAL, "local"},
    {MOD_SPACE, SPACE_CONST, "const"},
    {MOD_SPACE, SPACE_PARAM, "param|param::entry|param::func"},
    {MOD_SEMANTICS, 0, "weak"},
    {MOD_SEMANTICS, SEMANTICS_STRONG, "relaxed|volatile"},
    {MOD_SEMANTICS, ACQUIRE, "acquire"},
    {MOD_SEMANTICS, RELEASE, "release"},
    {MOD_SEMANTICS, ACQUIRE | RELEASE, "acq_rel|sc"},
    {MOD_SCOPE, SCOPE_BLOCK, "cta"},
    {MOD_SCOPE, SCOPE_CLUSTER, "cluster"},
    {MOD_SCOPE, SCOPE_DEVICE, "gpu|sys|gl"},
    {MOD_VECTOR, 2, "v2"},
    {MOD_VECTOR, 4, "v4"},
    {MOD_VECTOR, 8, "v8"},
    {MOD_NC, 1, "nc"},
    {MOD_ALIGNED, 1, "aligned"},
    {MOD_MATRICES, 1, "x1"},
    {MOD_MATRICES, 2, "x2"},
    {MOD_MATRICES, 4, "x4"},
    {MOD_TRANSPOSE, 1, "trans"},
    {MOD_REPEAT, 1, "x1"},
    {MOD_REPEAT, 2, "x2"},
    {MOD_REPEAT, 4, "x4"},
    {MOD_REPEAT, 8, "x8"},
    {MOD_REPEAT, 16, "x16"},
    {MOD_REPEAT, 32, "x32"},
    {MOD_REPEAT, 64, "x64"},
    {MOD_REPEAT, 128, "x128"},
    {MOD_PACK, 1, "pack::16b"},
    {MOD_UNPACK, 1, "unpack::16b"},
    {MOD_RANK, 1, "1d"},
    {MOD_RANK, 2, "2d"},
    {MOD_RANK, 3, "3d"},
    {MOD_RANK, 4, "4d"},
    {MOD_RANK, 5, "5d"},
    {MOD_MULTICAST, 1, "multicast::cluster"},
    {MOD_POLICY, 1, "L2::cache_hint"},
    {MOD_HINT, 1, "tile|L2::evict_unchanged"},
    {MOD_HINT, 1, "uni|noftz|mmio|ca|cg|cs|lu|cv|wb|wt|L1|L2|L2::64B|L2::128B|L2::256B"},
    {MOD_HINT, 1, "L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last"},
    {MOD_HINT, 1, "L1::no_allocate|L2::evict_normal|L2::evict_first|L2::evict_last"},
};

/* Which of the alternatives in "a|b|c.rest" the token is, apart from its dot; -1 if none. */
static int alternative_of(const PtxToken *token, const char *words) {
    size_t dot = token->kind == PTX_TOKEN_DOTTED;
    const char *end = token->text + token->length;
    for (int index = 0;; index++, words++) {
        const char *at = token->text + dot;
        while (at < end && *at == *words) at++, words++;
        if (at == end && (!*words || *words == '|' || *words == '.')) return index;
        while (*words && *words != '|' && *words != '.') words++;
        if (*words != '|') return -1;
    }
}

PtxType ptx_type_named(const PtxToken *token) {
#define AS_PTX_TEXT(id, text, bits) "." text,
    static const char *const names[] = {PTX_TYPES(AS_PTX_TEXT)};
    for (size_t type = PTX_PRED; type < COUNT_OF(names); type++)
        if (ptx_is(token, names[type])) return (PtxType)type;
    return PTX_NONE;
}

typedef struct {
    const PtxToken *words;
    unsigned count;
    uint32_t used; /* bit n: word n is accounted for */
} Mnemonic;

static bool match_words(Mnemonic *mnemonic, const Form *form, Instruction *in) {
    unsigned first = 0, end = 1;
    for (const char *words = form->words;; words++, first = 1, end = mnemonic->count) {
        int index = -1;
        for (unsigned i = first; i < end && index < 0; i++) {
            index = alternative_of(&mnemonic->words[i], words);
            if (index >= 0) mnemonic->used |= 1U << i;
        }
        if (index < 0) return false;
        in->variant += (uint8_t)index;
        words = strchr(words, '.');
        if (!words) return true;
    }
}

/* A wgmma's N in eights, if the word is like .m64n128k16; otherwise 0. */
static uint8_t columns_named(const PtxToken *word) {
    if (strncmp(word->text, ".m64n", 5) != 0) return 0;
    char *rest;
    unsigned long columns = strtoul(word->text + 5, &rest, 10);
    bool ends = rest + 3 == word->text + word->length && strncmp(rest, "k16", 3) == 0;
    return ends && columns % 8 == 0 && columns <= 256 ? (uint8_t)(columns / 8) : 0;
}

static bool match_modifier(const PtxToken *word, const Form *form, uint32_t *seen,
                           Instruction *in) {
    uint32_t open = (form->allowed | form->required) & (~*seen | GROUP(HINT));
    if (open & GROUP(COLUMNS) && columns_named(word)) {
        in->modifier[MOD_COLUMNS] = columns_named(word);
        *seen |= GROUP(COLUMNS);
        return true;
    }
    for (const Modifier *at = modifiers; at < modifiers + COUNT_OF(modifiers); at++) {
        if (!(open >> at->group & 1) || alternative_of(word, at->words) < 0) continue;
        in->modifier[at->group] = at->value;
        *seen |= 1U << at->group;
        return true;
    }
    return false;
}

/* A product's mnemonic ends in the types of D, A and B, and for mma in that of C. This drops the
 * last ones if they repeat the first two. */
static bool drop_repeated_types(Mnemonic *mnemonic, unsigned repeats) {
    if (mnemonic->count < 3 + repeats) return false;
    mnemonic->count -= repeats;
    const PtxToken *dropped = mnemonic->words + mnemonic->count;
    for (unsigned i = 0; i < repeats; i++)
        if (!ptx_type_named(dropped + i) ||
            ptx_type_named(dropped + i) != ptx_type_named(dropped - 1 - i))
            return false;
    return true;
}

static bool match_form(Mnemonic mnemonic, const Form *form, Instruction *in) {
    unsigned repeats = form->opcode == PTX_MMA ? 2 : form->opcode == PTX_WGMMA;
    if (repeats && !drop_repeated_types(&mnemonic, repeats)) return false;
    if (!match_words(&mnemonic, form, in)) return false;
    uint32_t seen = 0;
    for (unsigned i = 1; i < mnemonic.count; i++) {
        if (mnemonic.used >> i & 1) continue;
        PtxType type = ptx_type_named(&mnemonic.words[i]);
        if (type && !in->type && form->types >> type & 1)
            in->type = type;
        else if (type && in->type && !in->source_type && form->source_types >> type & 1)
            in->source_type = type;
        else if (!match_modifier(&mnemonic.words[i], form, &seen, in))
            return false;
    }
    return !in->type == !form->types && !in->source_type == !form->source_types &&
           (seen & form->required) == form->required;
}

static void apply_defaults(const PtxToken *name, const Form *form, Instruction *in) {
    in->opcode = form->opcode;
    in->compute = form->compute;
    in->variant += form->first_variant;
    in->renames = ptx_is(name, "mov");
    if (!in->source_type) in->source_type = in->type;
    uint8_t *semantics = &in->modifier[MOD_SEMANTICS];
    if (in->opcode == PTX_ATOMIC) *semantics |= SEMANTICS_STRONG;
    if (in->opcode == PTX_FENCE && !*semantics) *semantics = ACQUIRE | RELEASE;
    if (in->opcode == PTX_CLUSTER_BARRIER && !*semantics) *semantics = ACQUIRE | RELEASE;
    if (in->opcode == PTX_MBARRIER && !*semantics)
        *semantics = is_mbarrier_wait(in)            ? ACQUIRE
                     : in->variant < MBARRIER_EXPECT ? RELEASE
                                                     : SEMANTICS_STRONG;
    if (in->opcode == PTX_MBARRIER && !in->modifier[MOD_SCOPE])
        in->modifier[MOD_SCOPE] = in->variant == MBARRIER_COMMIT ? SCOPE_CLUSTER : SCOPE_BLOCK;
    in->reaches_cluster = in->modifier[MOD_SPACE] == SPACE_CLUSTER;
    if (in->reaches_cluster) in->modifier[MOD_SPACE] = SPACE_SHARED;
    if (*semantics && !in->modifier[MOD_SCOPE]) in->modifier[MOD_SCOPE] = SCOPE_DEVICE;
    if (in->opcode == PTX_BARRIER && ptx_is(name, "bar")) in->modifier[MOD_ALIGNED] = 1;
}

const Form *ptx_read_mnemonic(PtxLexer *lexer, Instruction *in) {
    static const Form *const lists[] = {sim_integer_forms, sim_float_forms, sim_convert_forms,
                                        sim_hint_forms, machine_forms};
    Mnemonic mnemonic = {.words = ptx_take(lexer, PTX_TOKEN_NAME, "an instruction"), .count = 1};
    for (; lexer->at->kind == PTX_TOKEN_DOTTED && mnemonic.count < 32; lexer->at++)
        mnemonic.count++;
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (const Form *form = lists[i]; form->words; form++) {
            if (alternative_of(mnemonic.words, form->words) < 0) continue;
            Instruction attempt = *in;
            if (!match_form(mnemonic, form, &attempt)) continue;
            *in = attempt;
            apply_defaults(mnemonic.words, form, in);
            return form;
        }
    }
    PtxToken whole = *mnemonic.words;
    whole.length = (uint32_t)(lexer->at[-1].text + lexer->at[-1].length - whole.text);
    ptx_fail(lexer, &whole, "the simulator does not know the instruction `%.*s`", SPELLING(&whole));
}
