/* The data that the standalone reproducers carry. */
#ifndef FW_TOOLS_REPRO_DATA_H
#define FW_TOOLS_REPRO_DATA_H

#include "tools/judge/compare.h"

typedef struct {
    const Trial *start, *right;
    Tolerance tolerance;
    Products products;
} ReproData;

/* The graph's own trial, but that a large storage repeats its first bytes, so that the file stays
 * small. */
ReproData repro_data(Context *cx, const Graph *recorded);

/* Those bytes of one storage, as lines of quoted hexadecimal digits. */
void print_pattern(Text *text, const ReproData *data, uint32_t storage, const char *indent);

static inline bool product_is_exact(const ReproData *data, uint32_t product) {
    return !data->tolerance.inexact || !data->tolerance.inexact[product];
}

/* The graph's text, with `prefix` before each line. */
void print_graph_lines(Text *text, const Graph *graph, const char *prefix);

#endif
