/* A fusion that the generator is writing. It tracks shapes by itself, as the value of each extent
 * on each call, and leaves it to the compiler to prove or check that two extents are equal.
 *
 * C leaves the order of arguments open, so no expression draws two random numbers. */
#ifndef FW_TESTS_JUDGES_GENERATOR_DRAFT_H
#define FW_TESTS_JUDGES_GENERATOR_DRAFT_H

#include "ir/dtype.h"
#include "support/text.h"
#include "tests/judges/generator/generator.h"

enum { DRAFT_RANK = 5, SIZE_COUNT = 3 };

typedef struct {
    uint64_t state;
} Dice;

uint64_t roll_bits(Dice *dice);
int64_t roll(Dice *dice, int64_t low, int64_t high); /* both included */
bool chance(Dice *dice, int percent);
void shuffle_axes(Dice *dice, int rank, int *order);
#define ONE_OF(dice, array) ((array)[roll(dice, 0, COUNT_OF(array) - 1)])

typedef struct {
    const char *text;
    int64_t values[CALL_COUNT];
    bool constant;
    bool derived; /* it mentions a value, so that no input can be declared with it */
} Extent;

typedef struct {
    int rank;
    Extent at[DRAFT_RANK];
} Dims;

typedef struct {
    const char *name;
    DType dtype;
    Dims dims;
    bool used, by_value, updated;
} Item;

typedef struct {
    Context *cx;
    Dice dice;
    int64_t limit;
    DType dtype; /* of most inputs */
    Extent sizes[SIZE_COUNT];
    bool declared[SIZE_COUNT];
    Text body;
    int names;
    VEC(Item *) inputs;
    VEC(Item *) pool; /* the exact values, which later ops may use */
    VEC(Item *) results;
} Draft;

/* draft.c */

Extent extent_constant(Draft *draft, int64_t value);
Extent extent_combine(Draft *draft, Extent a, char op, Extent b); /* + - * / % */
int64_t extent_least(Extent extent);
bool extents_equal(Extent a, Extent b);
Extent dims_elements(Draft *draft, const Dims *dims);
bool dims_equal(const Dims *a, const Dims *b);
bool dims_fit(const Draft *draft, const Dims *dims);
const char *dims_text(Draft *draft, const Dims *dims);
/* Like [0, 2], of the bits that are set. */
const char *axes_text(Draft *draft, int rank, unsigned axes);

/* Adds the statement `NAME = ...`. */
Item *emit(Draft *draft, DType dtype, const Dims *dims, const char *format, ...) PRINTF_LIKE(4, 5);
const char *use(Item *item);
const char *literal(Draft *draft, DType dtype);
Item *convert(Draft *draft, Item *x, DType dtype);

/* generator.c */

DType random_dtype(Draft *draft);
Item *add_input(Draft *draft, DType dtype, const Dims *dims);
Item *random_input(Draft *draft);
Item *random_value(Draft *draft);
Item *partner_of(Draft *draft, const Item *x, DType dtype);
Item *mixed(Draft *draft, Item *x, Item *y);
Item *changed(Draft *draft, Item *x);
Item *reinterpreted(Draft *draft, Item *x, DType dtype, bool and_back);
Item *random_destination(Draft *draft, Item *target);
void update(Draft *draft, Item *destination, Item *value);

/* indexing.c */

/* `x` with its elements along one axis in a random order, some of them repeated. */
Item *gathered(Draft *draft, Item *x);
void add_gather(Draft *draft);
void add_scatter(Draft *draft);
void update_indexed(Draft *draft);

/* scans.c */

/* `x` has an axis. The result does not depend on the order of accumulation. */
Item *scanned(Draft *draft, Item *x);
void add_scan(Draft *draft);

/* sorting.c */

Item *sorted(Draft *draft, Item *x);
void add_ordering(Draft *draft);

/* attention.c */

/* A new input, or an earlier value that is made to fit. */
Item *any_value(Draft *draft, DType dtype, const Dims *dims);
/* More often than not, unless that input is taken. */
void update_last_input(Draft *draft, Item *value);
/* Now and then an attention, whose result may update an input. */
void add_attention(Draft *draft);

/* tmem.c: a tensor-memory op, whose result may update an input. */
void add_tmem(Draft *draft);

/* hazards.c: a new input, and an update of it that some repair is meant for. */
void add_hazard(Draft *draft);

/* shapes.c */

/* A view with random attributes, or `x` where the one drawn does not apply. */
Item *random_view(Draft *draft, Item *x);
Item *random_writable_view(Draft *draft, Item *x);
Item *random_flip(Draft *draft, Item *x);
Item *permuted(Draft *draft, Item *x, const int *order);
/* Either bound may be NULL. */
Item *sliced(Draft *draft, Item *x, int axis, const Extent *start, const Extent *stop, int step);
/* A reduction whose result does not depend on the order of accumulation. */
Item *reduced(Draft *draft, Item *x, unsigned axes, bool keepdim);
Dims reduced_dims(Draft *draft, const Dims *dims, unsigned axes, bool keepdim);
/* Floats that are small integers, and so sum exactly. */
Item *quantized(Draft *draft, Item *x);
/* Brings `x` to `dims` by views and reductions. With `loose` it need only broadcast to them. */
Item *fitted(Draft *draft, Item *x, const Dims *dims, bool loose);

/* calls.c */

void choose_sizes(Draft *draft, bool large);
/* The `call` block. `seed` is the same for all of one fusion's. */
const char *call_block(Draft *draft, uint64_t seed, int call);

#endif
