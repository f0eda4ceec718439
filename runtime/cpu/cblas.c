/* Matrix products through whichever CBLAS the machine has, which loads at first use. */
#include "runtime/cpu/cblas_threads.h"
#include "runtime/cpu/cpu.h"
#include "runtime/os/symbols.h"
#include "support/context.h"

#include <stdio.h>
#include <stdlib.h>

enum { ROW_MAJOR = 101, AS_IT_IS = 111, TRANSPOSED = 112 };

/* A 64-bit host passes each integer in a word of its own, so whole words suit a library of 32-bit
 * integers and one of 64-bit integers alike. No value is above INT32_MAX. */
typedef intptr_t Int;

static struct {
    void (*sgemm)(int, int, int, Int, Int, Int, float, const void *, Int, const void *, Int, float,
                  void *, Int);
    void (*dgemm)(int, int, int, Int, Int, Int, double, const void *, Int, const void *, Int,
                  double, void *, Int);
    const char *path;
} cblas;

static fw_status open_cblas(fw_error *error) {
    static const char *const names[] = {"libopenblas.so.0", "libscipy_openblas.so",
                                        "libmkl_rt.so.2",   "libblis.so.4",
                                        "libcblas.so.3",    NULL};
    void *library;
    TRY(open_library("FUSEWIRE_CBLAS", names,
                     "no CBLAS was found: install OpenBLAS (apt install libopenblas0, or pip "
                     "install scipy-openblas32), or set FUSEWIRE_CBLAS to a library's file",
                     &library, &cblas.path, error));
    const Symbol plain[] = {{"cblas_sgemm", &cblas.sgemm}, {"cblas_dgemm", &cblas.dgemm}};
    const Symbol prefixed[] = {{"scipy_cblas_sgemm", &cblas.sgemm},
                               {"scipy_cblas_dgemm", &cblas.dgemm}};
    const char *missing = bind_symbols(library, plain, COUNT_OF(plain));
    if (missing && bind_symbols(library, prefixed, COUNT_OF(prefixed)))
        return FAILURE(error, FW_ERR_UNAVAILABLE, "%s lacks %s", cblas.path, missing);
    cblas_threads_bind(library);
    return FW_OK;
}

fw_status cblas_describe(Description *description, fw_error *error) {
    static Loader loader = {.lock = PTHREAD_MUTEX_INITIALIZER};
    TRY(loader_run(&loader, open_cblas, error));
    if (description) snprintf(description->text, sizeof description->text, "%s", cblas.path);
    return FW_OK;
}

fw_status cblas_multiply(Queue *queue, const Gemm *g, fw_error *error) {
    (void)error;
    int64_t bytes = dtype_bytes(g->dtype);
    int a_form = g->a.transposed ? TRANSPOSED : AS_IT_IS;
    int b_form = g->b.transposed ? TRANSPOSED : AS_IT_IS;
    cblas_threads_begin((int)queue->threads);
    for (int64_t i = 0; i < g->batch; i++) {
        const char *a = g->a.data + i * g->a.batch_stride * bytes;
        const char *b = g->b.data + i * g->b.batch_stride * bytes;
        char *c = g->c.data + i * g->c.batch_stride * bytes;
        for (int64_t row = 0; g->bias && row < g->rows; row++)
            memcpy(c + row * g->c.leading * bytes, g->bias, (size_t)(g->columns * bytes));
        if (g->dtype == DTYPE_F32)
            cblas.sgemm(ROW_MAJOR, a_form, b_form, g->rows, g->columns, g->depth, 1, a,
                        g->a.leading, b, g->b.leading, g->bias ? 1 : 0, c, g->c.leading);
        else
            cblas.dgemm(ROW_MAJOR, a_form, b_form, g->rows, g->columns, g->depth, 1, a,
                        g->a.leading, b, g->b.leading, g->bias ? 1 : 0, c, g->c.leading);
    }
    cblas_threads_end();
    return FW_OK;
}
