/* A trial is the example call of a graph with real host memory. Running one leaves it as it was,
 * and gives a new trial that holds the state after the call. Everything lives in the context, and
 * these functions unwind through it when the host has no memory or the example is invalid. */
#ifndef FW_TOOLS_JUDGE_TRIAL_H
#define FW_TOOLS_JUDGE_TRIAL_H

#include "fusewire_sim.h"
#include "runtime/api/program.h"
#include "runtime/call/example.h"

enum {
    ARENA_MARGIN = 256, /* bytes on each side of an arena, which catch stray writes */
    POISON_BYTE = 0x7B  /* a huge finite number in every dtype, and no bool */
};

typedef struct {
    size_t begin, end;
} ByteRange;

/* The memory of one storage or one result. Its data starts at base + ARENA_MARGIN, on a 256-byte
 * boundary. Only the `live` bytes are ever filled, copied or compared. That is all of them, but in
 * a large storage that few elements touch, where it is the bytes around those elements. */
typedef struct {
    char *base;
    size_t bytes;        /* with both margins */
    VEC(ByteRange) live; /* from `base`; in order and disjoint */
} Arena;

static inline char *arena_data(const Arena *arena) { return arena->base + ARENA_MARGIN; }
Arena arena_copy(Context *cx, const Arena *arena);

typedef struct {
    const Graph *graph;
    const Example *example;
    Arena *storages; /* one for each of the example's */
    Arena *results;  /* one for each output; NULL before a run */
    /* Of the run that gave this trial. The memory is as that run left it, even if it failed. */
    fw_status status;
    const char *message; /* empty for FW_OK */
    const char *fault;   /* NULL unless an index was out of range, which leaves FW_OK */
} Trial;

/* Fills the storages from graph->seed: floats from -2 to 2, integers both small and wide, bools 0
 * or 1. An input that holds an op's indices gets ones in range. `graph` comes from graph_parse or
 * graph_snapshot, and must outlive the trial. */
Trial *trial_create(Context *cx, const Graph *graph);
/* A copy that is ready for a call: the same storages, and results full of POISON_BYTE. */
Trial *trial_copy(Context *cx, const Trial *trial);

/* Views of the trial's own memory. Write through an input's to choose its values. */
View trial_input(const Trial *trial, uint32_t input);
View trial_result(const Trial *trial, uint32_t output);
/* The call on the trial's own host memory. Its outputs are blank before a run. */
fw_call trial_call(Context *cx, const Trial *trial);

/* Runs `program`, which was made for `backend` (not FW_BACKEND_AUTO), on a copy of `start`. For
 * FW_BACKEND_CUDA the copy goes to GPU 0 and back. `sim` may be NULL, and only the simulator reads
 * it. A failed call does not unwind: see `status`. */
Trial *trial_run_program(Context *cx, const Trial *start, fw_program *program, fw_backend backend,
                         const fw_sim_options *sim);
/* The same, with a program made for the occasion; a failure to make it is in `status` too.
 * FW_BACKEND_AUTO means default_backend(). */
Trial *trial_run(Context *cx, const Trial *start, const Options *options,
                 const fw_sim_options *sim);
Trial *trial_run_reference(Context *cx, const Trial *start);
/* Gives `trial` back, or unwinds with the failure of its run. */
const Trial *trial_succeeded(Context *cx, const Trial *trial);

/* What a call produces: the results, then each input that is updated. */
typedef struct {
    const char *name;
    bool updated;   /* an input, not a result */
    uint32_t index; /* among the inputs or the outputs */
} Product;

typedef VEC(Product) Products;

Products graph_products(Context *cx, const Graph *graph);
View trial_product(const Trial *trial, Product product);
const Node *product_node(const Graph *graph, Product product);
/* Like "out", or "c (updated)". */
const char *product_label(Context *cx, Product product);

#endif
