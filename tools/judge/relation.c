/* Takes a sample of the differing elements, and looks along each axis for where the expected
 * tensor has their values. Each sighting suggests some relations, which the sample then tests. */
#include "tools/judge/relation.h"

#include "tools/judge/elements.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    MAX_SAMPLES = 256,
    MAX_ANCHORS = 32,    /* samples whose values are looked for */
    MAX_SIGHTINGS = 512, /* of one value along one axis, nearest first */
    MAX_FACTOR = 16,
    CHANCE_DRAWS = 16, /* for each sample */
    EARLY_TESTS = 16   /* after which a relation that hardly ever holds is dropped */
};

/* Where the element at index i of `axis` comes from. Of two that fit as well, the earlier wins. */
typedef enum {
    RELATION_TRANSPOSE, /* `axis` and `other` trade places */
    RELATION_AFFINE,    /* factor * i + offset */
    RELATION_ROTATE,    /* (i + offset) % extent */
    RELATION_XOR,       /* i ^ offset */
    RELATION_DIVIDE,    /* i // factor */
    RELATION_RELAID     /* the transpose of `axis` and `other`, read back in the old shape */
} RelationKind;

typedef struct {
    RelationKind kind;
    int axis, other;
    int64_t factor, offset;
} Relation;

typedef struct {
    int64_t in_range, hits;
    double first_hit;
    bool varied; /* the hits have more than one value */
} Score;

typedef struct {
    const Mismatch *mismatch;
    int64_t samples[MAX_SAMPLES][MAX_RANK];
    int sample_count;
    double chance; /* that a relation like those being tried holds for one sample by accident */
    int64_t tried;
    Relation best;
    int64_t best_hits;
    double best_surprise;
} Search;

/* Turns the index of an actual element into that of its source. False if that is out of range. */
static bool follow(const Relation *relation, const int64_t *shape, int64_t *index) {
    int axis = relation->axis, other = relation->other;
    int64_t i = index[axis];
    switch (relation->kind) {
    case RELATION_TRANSPOSE:
        index[axis] = index[other];
        index[other] = i;
        if (i >= shape[other]) return false;
        break;
    case RELATION_AFFINE:
        if (__builtin_mul_overflow(relation->factor, i, &i)) return false;
        index[axis] = i + relation->offset;
        break;
    case RELATION_ROTATE: index[axis] = (i + relation->offset) % shape[axis]; break;
    case RELATION_XOR: index[axis] = i ^ relation->offset; break;
    case RELATION_DIVIDE: index[axis] = i / relation->factor; break;
    case RELATION_RELAID:
        i = i * shape[other] + index[other];
        index[axis] = i % shape[axis];
        index[other] = i / shape[axis];
        break;
    }
    return index[axis] >= 0 && index[axis] < shape[axis];
}

/* A misplaced value may also be rounded differently. */
static bool is_same_value(DType dtype, Scalar a, Scalar b) {
    if (!dtype_is(dtype, CLASS_FLOAT)) return a.i == b.i;
    if (!isfinite(a.f) || !isfinite(b.f)) return a.f == b.f || (isnan(a.f) && isnan(b.f));
    double share = dtype == DTYPE_F64 ? 1e-13 : dtype == DTYPE_F32 ? 1e-5 : 0;
    return fabs(a.f - b.f) <= share * fabs(a.f);
}

static bool comes_from(const Mismatch *mismatch, const int64_t *index, const int64_t *source) {
    return is_same_value(mismatch->actual.dtype, element_at(&mismatch->actual, index),
                         element_at(&mismatch->expected, source));
}

static void test_element(const Mismatch *mismatch, const Relation *relation, const int64_t *index,
                         Score *score) {
    const View *actual = &mismatch->actual;
    int64_t source[MAX_RANK];
    memcpy(source, index, sizeof source);
    if (!follow(relation, actual->shape, source)) return;
    score->in_range++;
    if (!comes_from(mismatch, index, source)) return;
    double value = scalar_as_double(actual->dtype, element_at(actual, index));
    if (score->hits++ == 0) score->first_hit = value;
    score->varied |= islessgreater(value, score->first_hit);
}

/* Minus the logarithm of a bound on the probability of so many hits by chance (Chernoff's). */
static double surprise(const Score *score, double chance) {
    double share = (double)score->hits / (double)score->in_range;
    if (share <= chance) return 0;
    double of_misses = share < 1 ? (1 - share) * log((1 - share) / (1 - chance)) : 0;
    return (double)score->in_range * (share * log(share / chance) + of_misses);
}

static void consider(Search *search, Relation relation) {
    Score score = {0};
    search->tried++;
    for (int i = 0; i < search->sample_count; i++) {
        test_element(search->mismatch, &relation, search->samples[i], &score);
        if (score.in_range >= EARLY_TESTS && score.hits * 4 < score.in_range) return;
    }
    if (!score.varied || score.hits * 2 < score.in_range) return;
    double surprising = surprise(&score, search->chance);
    bool simpler = score.hits == search->best_hits && relation.kind < search->best.kind &&
                   surprising * 2 > search->best_surprise;
    bool more_telling = surprising > search->best_surprise &&
                        (score.hits != search->best_hits || relation.kind <= search->best.kind);
    if (!simpler && !more_telling) return;
    search->best = relation;
    search->best_hits = score.hits;
    search->best_surprise = surprising;
}

/* How often a sample has the value of an expected element that is a random way off along `axes`. */
static double estimate_chance(const Search *search, Axes axes) {
    const View *expected = &search->mismatch->expected;
    uint64_t random = 0;
    int hits = 0, draws = search->sample_count * CHANCE_DRAWS;
    for (int draw = 0; draw < draws; draw++) {
        const int64_t *index = search->samples[draw / CHANCE_DRAWS];
        int64_t source[MAX_RANK];
        for (int axis = 0; axis < expected->rank; axis++)
            source[axis] = has_axis(axes, axis)
                               ? (int64_t)(hash_word(++random) % (uint64_t)expected->shape[axis])
                               : index[axis];
        hits += comes_from(search->mismatch, index, source);
    }
    return (hits + 1.0) / (draws + 2.0);
}

/* Tries each relation that takes index `i` of an axis to `source`. */
static void consider_sighting(Search *search, int axis, int64_t i, int64_t source) {
    int64_t extent = search->mismatch->actual.shape[axis];
    consider(search, (Relation){RELATION_AFFINE, axis, 0, 1, source - i});
    consider(search, (Relation){RELATION_AFFINE, axis, 0, -1, source + i});
    if (i > 0 && source / i > 1 && source % i < source / i)
        consider(search, (Relation){RELATION_AFFINE, axis, 0, source / i, source % i});
    consider(search, (Relation){RELATION_ROTATE, axis, 0, 1, (source - i + extent) % extent});
    consider(search, (Relation){RELATION_XOR, axis, 0, 1, source ^ i});
    for (int64_t factor = 2; factor <= MAX_FACTOR; factor++)
        if (i / factor == source) consider(search, (Relation){RELATION_DIVIDE, axis, 0, factor, 0});
}

static void search_axis(Search *search, int axis) {
    int64_t extent = search->mismatch->actual.shape[axis];
    search->chance = estimate_chance(search, (Axes)1 << axis);
    for (int anchor = 0; anchor < search->sample_count && anchor < MAX_ANCHORS; anchor++) {
        const int64_t *index = search->samples[anchor];
        int64_t source[MAX_RANK], sightings = 0;
        memcpy(source, index, sizeof source);
        for (int64_t step = 2; step < 2 * extent && sightings < MAX_SIGHTINGS; step++) {
            source[axis] = index[axis] + (step % 2 ? -(step / 2) : step / 2);
            if (source[axis] < 0 || source[axis] >= extent) continue;
            if (!comes_from(search->mismatch, index, source)) continue;
            sightings++;
            consider_sighting(search, axis, index[axis], source[axis]);
        }
        /* A flip's source may be too far off to be among the sightings of a common value. */
        if (anchor == 0) consider(search, (Relation){RELATION_AFFINE, axis, 0, -1, extent - 1});
    }
}

static void search_axis_pair(Search *search, int axis, int other) {
    search->chance = estimate_chance(search, (Axes)1 << axis | (Axes)1 << other);
    consider(search, (Relation){RELATION_TRANSPOSE, axis, other, 0, 0});
    consider(search, (Relation){RELATION_RELAID, axis, other, 0, 0});
}

/* A uniform sample, in a random order. */
static void take_samples(Search *search) {
    const Mismatch *mismatch = search->mismatch;
    uint64_t seen = 0;
    FOR_EACH_ELEMENT (at, &mismatch->actual) {
        if (!mismatch->differs[at.position]) continue;
        seen++;
        uint64_t slot = hash_word(seen) % seen;
        if (seen <= MAX_SAMPLES)
            memmove(search->samples[search->sample_count++], search->samples[slot],
                    sizeof at.index);
        if (slot < MAX_SAMPLES) memcpy(search->samples[slot], at.index, sizeof at.index);
    }
}

/* Indices are named after the sizes, as m and d for [M, D], if that tells them apart. Failing
 * that, a chain of products has the manual's names. */
static void name_indices(Context *cx, const Mismatch *mismatch, const char **names) {
    int rank = mismatch->actual.rank;
    bool named = true;
    for (int axis = 0; named && axis < rank; axis++) {
        Expr extent = mismatch->shape->extents[axis];
        named = extent->kind == EXPR_SYMBOL;
        char *name = context_format(cx, "%s", named ? extent->name : "");
        for (char *c = name; *c; c++) *c = (char)tolower((unsigned char)*c);
        for (int earlier = 0; earlier < axis; earlier++) named &= strcmp(names[earlier], name) != 0;
        names[axis] = name;
    }
    for (int axis = 0; !named && axis < rank; axis++)
        names[axis] = context_format(cx, "%c", 'i' + axis);
    if (named || product_node(mismatch->graph, mismatch->product)->op != OP_TMEM_CHAIN) return;
    names[rank - 2] = "m";
    names[rank - 1] = "d";
}

static const char *affine_string(Context *cx, const Relation *relation, const char *i) {
    if (relation->factor == -1) return context_format(cx, "%" PRId64 "-%s", relation->offset, i);
    const char *scaled =
        relation->factor == 1 ? i : context_format(cx, "%" PRId64 "%s", relation->factor, i);
    return relation->offset ? context_format(cx, "%s%+" PRId64, scaled, relation->offset) : scaled;
}

/* Rewrites the names of the indices into those of the source, and says what that is called. */
static const char *follow_names(Context *cx, const Relation *relation, const int64_t *shape,
                                const char **names) {
    int axis = relation->axis, other = relation->other;
    const char *i = names[axis];
    switch (relation->kind) {
    case RELATION_TRANSPOSE:
        names[axis] = names[other];
        names[other] = i;
        return "a transpose";
    case RELATION_AFFINE:
        names[axis] = affine_string(cx, relation, i);
        return relation->factor == 1 ? "a shift" : relation->factor == -1 ? "a flip" : "a stride";
    case RELATION_ROTATE:
        names[axis] =
            context_format(cx, "(%s+%" PRId64 ")%%%" PRId64, i, relation->offset, shape[axis]);
        return "a rotation";
    case RELATION_XOR:
        names[axis] = context_format(cx, "%s^%" PRId64, i, relation->offset);
        return relation->offset == 1 ? "swapped pairs" : "swapped groups";
    case RELATION_DIVIDE:
        names[axis] = context_format(cx, "%s//%" PRId64, i, relation->factor);
        return "repeated elements";
    case RELATION_RELAID: break;
    }
    const char *position = context_format(cx, "(%" PRId64 "%s+%s)", shape[other], i, names[other]);
    names[axis] = context_format(cx, "%s%%%" PRId64, position, shape[axis]);
    names[other] = context_format(cx, "%s//%" PRId64, position, shape[axis]);
    return "a transpose in memory";
}

static void print_element(Text *text, const char *tensor, const char *const *names, int rank) {
    text_printf(text, "%s[", tensor);
    for (int axis = 0; axis < rank; axis++) text_printf(text, "%s%s", axis ? "," : "", names[axis]);
    text_add(text, "]");
}

static void print_relation(Text *text, const Mismatch *mismatch, const Relation *relation) {
    const View *actual = &mismatch->actual;
    Score score = {0};
    FOR_EACH_ELEMENT (at, actual)
        if (mismatch->differs[at.position]) test_element(mismatch, relation, at.index, &score);
    const char *names[MAX_RANK] = {0};
    name_indices(text->cx, mismatch, names);
    text_add(text, "  ");
    print_element(text, mismatch->product.name, names, actual->rank);
    const char *called = follow_names(text->cx, relation, actual->shape, names);
    text_add(text, " = ");
    print_element(text, "expected", names, actual->rank);
    text_printf(text, " (%s) explains %s of them", called,
                percent_string(text->cx, score.hits, mismatch->count));
    if (score.in_range < mismatch->count)
        text_printf(text, ", and %s of those for which it is in range",
                    percent_string(text->cx, score.hits, score.in_range));
    text_add(text, "\n");
}

void describe_rearrangement(Text *text, const Mismatch *mismatch) {
    Search *search = NEW(text->cx, Search);
    search->mismatch = mismatch;
    take_samples(search);
    for (int axis = 0; axis < mismatch->actual.rank; axis++) {
        search_axis(search, axis);
        for (int other = axis + 1; other < mismatch->actual.rank; other++)
            search_axis_pair(search, axis, other);
    }
    /* The odds that any of the relations tried would fit so well by chance are under 1 in 1000. */
    if (search->best_hits > 0 && search->best_surprise > log(1000.0 * (double)search->tried))
        print_relation(text, mismatch, &search->best);
}
