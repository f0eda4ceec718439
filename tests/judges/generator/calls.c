/* The generator's `call` blocks: sizes, strides, offsets and shared storage. */
#include "tests/judges/generator/draft.h"

#include <inttypes.h>

enum { SAME_SIZES = 1, NEARBY_SIZES = 2, FRESH_CALL = 3 };

static int64_t sometimes_rounded(Dice *dice, int64_t size) {
    return size >= 16 && chance(dice, 50) ? size / 16 * 16 : size;
}

static void roll_sizes(Draft *draft, int call, bool large) {
    static const int tiny[] = {0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 7, 8};
    static const int rows[] = {1, 2, 3, 4, 5, 8, 16, 31, 32, 64, 100, 129};
    Dice *dice = &draft->dice;
    int64_t sizes[SIZE_COUNT];
    for (int i = 0; i < SIZE_COUNT; i++) sizes[i] = ONE_OF(dice, tiny);
    if (large || chance(dice, 70)) {
        int64_t most = large || chance(dice, 50) ? draft->limit / 2 : draft->limit / 64;
        sizes[1] = ONE_OF(dice, rows);
        sizes[0] = sometimes_rounded(dice, roll(dice, most / 3, most) / sizes[1]);
    }
    for (int i = 0; i < SIZE_COUNT; i++) draft->sizes[i].values[call] = sizes[i];
}

void choose_sizes(Draft *draft, bool large) {
    static const char *const names[SIZE_COUNT] = {"N", "M", "K"};
    static const int changes[] = {0, 0, 1, -1, 4, -16};
    roll_sizes(draft, 0, large);
    roll_sizes(draft, FRESH_CALL, false);
    for (int i = 0; i < SIZE_COUNT; i++) {
        Extent *size = &draft->sizes[i];
        int64_t nearby = size->values[0] + ONE_OF(&draft->dice, changes);
        size->text = names[i];
        size->values[SAME_SIZES] = size->values[0];
        size->values[NEARBY_SIZES] = nearby < 0 ? size->values[0] : nearby;
        /* Some fusions have constants for their sizes. */
        if (chance(&draft->dice, 15)) *size = extent_constant(draft, size->values[0]);
    }
}

typedef struct {
    uint32_t storage; /* the first input in it */
    int64_t strides[DRAFT_RANK], offset;
    int64_t end; /* one past its highest element */
} Place;

static void roll_strides(Dice *dice, const Item *input, int call, int64_t *strides) {
    static const int gaps[] = {1, 1, 3, 4, 16};
    int rank = input->dims.rank, order[DRAFT_RANK] = {0, 1, 2, 3, 4};
    bool plain = chance(dice, 50);
    if (!plain && chance(dice, 40)) shuffle_axes(dice, rank, order);
    int64_t stride = !plain && chance(dice, 15) ? roll(dice, 2, 3) : 1;
    for (int i = rank - 1; i >= 0; i--) {
        int axis = order[i];
        strides[axis] = !plain && chance(dice, 20) ? -stride : stride;
        if (!plain && chance(dice, input->updated ? 2 : 15)) {
            strides[axis] = 0;
            continue;
        }
        int64_t extent = input->dims.at[axis].values[call];
        if (!plain && chance(dice, 25)) extent += ONE_OF(dice, gaps);
        if (!plain && chance(dice, 3)) extent--; /* rows that overlap */
        if (extent > 0) stride *= extent;
    }
}

/* Bytes of one dtype are arbitrary in another. An update must not leave a NaN, whose payload is
 * unspecified, in another dtype's result, nor leave alone a bool that is neither 0 nor 1. */
static bool can_share(const Draft *draft, const Place *places, uint32_t input, uint32_t storage) {
    const Item *a = draft->inputs.items[input];
    for (uint32_t other = 0; other < input; other++) {
        const Item *b = draft->inputs.items[other];
        if (places[other].storage != storage) continue;
        if (b->by_value) return false;
        if (a->dtype == b->dtype) continue;
        if (a->updated && (b->updated || a->dtype == DTYPE_BOOL)) return false;
        if (b->updated && b->dtype == DTYPE_BOOL) return false;
    }
    return true;
}

static void place_input(const Draft *draft, Dice *dice, int call, Place *places, uint32_t index) {
    static const int shifts[] = {1, 1, 2, 3, 4, 8, 16};
    const Item *input = draft->inputs.items[index];
    Place *place = &places[index];
    roll_strides(dice, input, call, place->strides);
    int64_t start = chance(dice, 25) ? ONE_OF(dice, shifts) : 0;

    uint32_t other = (uint32_t)roll(dice, 0, index);
    const Item *partner = draft->inputs.items[other];
    int percent = input->updated == partner->updated ? 10 : 55;
    if (other < index && chance(dice, percent) &&
        can_share(draft, places, index, places[other].storage)) {
        place->storage = places[other].storage;
        int64_t bytes = dtype_bytes(input->dtype), partner_bytes = dtype_bytes(partner->dtype);
        if (dims_equal(&input->dims, &partner->dims) && chance(dice, 60)) {
            *place = places[other];
            if (chance(dice, 60)) return;
            start = ONE_OF(dice, shifts);
        } else if (chance(dice, 30)) { /* side by side, or sharing one element */
            start = (places[other].end * partner_bytes + bytes - 1) / bytes;
            if (start > 0) start -= chance(dice, 50);
        }
    }

    place->offset = start;
    place->end = start + 1;
    for (int axis = 0; axis < input->dims.rank; axis++) {
        int64_t extent = input->dims.at[axis].values[call];
        int64_t reach = extent > 0 ? (extent - 1) * place->strides[axis] : 0;
        if (reach < 0) place->offset -= reach;
        place->end += reach < 0 ? -reach : reach;
    }
}

const char *call_block(Draft *draft, uint64_t seed, int call) {
    Text text = {.cx = draft->cx};
    text_printf(&text, "call {\n  seed %" PRIu64 "\n", seed % 1000000 + call);
    for (int i = 0; i < SIZE_COUNT; i++)
        if (draft->declared[i])
            text_printf(&text, "  size %s = %" PRId64 "\n", draft->sizes[i].text,
                        draft->sizes[i].values[call]);
    Place *places = NEW_ARRAY(draft->cx, Place, draft->inputs.count);
    for (uint32_t i = 0; i < draft->inputs.count; i++) {
        const Item *input = draft->inputs.items[i];
        places[i].storage = i;
        if (input->by_value) continue;
        bool fresh = call == FRESH_CALL || (call == SAME_SIZES && i == seed % draft->inputs.count);
        Dice dice = {seed + (uint64_t)i * CALL_COUNT + (fresh ? call : 0)};
        place_input(draft, &dice, call, places, i);
        text_printf(&text,
                    "  tensor %s = view(storage%u, offset=%" PRId64 ", strides=", input->name,
                    places[i].storage, places[i].offset);
        text_integers(&text, places[i].strides, input->dims.rank);
        text_add(&text, ")\n");
    }
    text_add(&text, "}\n");
    return text_string(&text);
}
