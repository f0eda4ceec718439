/* pack_nests: fuses nests horizontally, so that those with the same code share one body, and cuts
 * kernels that are still too large. The nests of the grid are independent, so those that do not fit
 * may run in earlier launches. A semaphore's phases stay with the last.
 *
 * Requires: FORM_SCHEDULED, vectorized, since it lowers nests to compare them.
 * Leaves: FORM_SCHEDULED, with nest->fused set. */
#include "passes/launch/launch.h"
#include "passes/lower/kernel.h"

typedef struct {
    Plan *plan;
    const Kernel *kernel;
    Nests piece;
    uint32_t bodies, bytes;
} Packing;

static void cut(Packing *packing) {
    if (packing->piece.count == 0) return;
    const Kernel *kernel = packing->kernel;
    Kernel *earlier = add_kernel(packing->plan);
    earlier->threads = kernel->threads;
    earlier->resident = kernel->resident;
    earlier->phases[PHASE_GRID] = packing->piece;
    *packing = (Packing){packing->plan, .kernel = kernel};
}

static void pack_family(Packing *packing, const FusedNests *family) {
    for (uint32_t done = 0; done < family->nests.count;) {
        uint32_t least = family->fixed_bytes + family->row_bytes, rows = 1;
        if (packing->bodies == MAX_NESTS || packing->bytes + least > MAX_PARAM_BYTES) cut(packing);
        packing->bodies++;
        packing->bytes += least;
        for (; done + rows < family->nests.count &&
               packing->bytes + family->row_bytes <= MAX_PARAM_BYTES;
             rows++)
            packing->bytes += family->row_bytes;
        fuse_horizontally(packing->plan, family, done, rows);
        for (; rows > 0; rows--)
            VEC_PUSH(packing->plan->cx, packing->piece, family->nests.items[done++]);
    }
}

static void pack_kernel(Plan *plan, Kernel *kernel) {
    Packing packing = {plan, .kernel = kernel};
    Families families = find_families(plan, kernel, PHASE_GRID);
    FOR_EACH (family, families) pack_family(&packing, family);
    for (int phase = PHASE_LAST; phase < PHASE_COUNT; phase++) {
        families = find_families(plan, kernel, (Phase)phase);
        FOR_EACH (family, families) {
            fuse_horizontally(plan, family, 0, family->nests.count);
            packing.bytes += family->fixed_bytes + family->nests.count * family->row_bytes;
        }
    }
    if (packing.bytes > MAX_PARAM_BYTES && kernel->phases[PHASE_LAST].count > 0) cut(&packing);
    kernel->phases[PHASE_GRID] = packing.piece;
}

void pack_nests(Plan *plan) {
    for (KernelEditor edit = edit_kernels(plan); next_kernel(&edit);) {
        Kernel *kernel = edit.kernel;
        uint32_t nests = kernel->phases[PHASE_GRID].count + kernel->phases[PHASE_LAST].count;
        if (nests > 1 && kernel->kind == KERNEL_GENERATED && !kernel_waits_for_grid(kernel))
            pack_kernel(plan, kernel);
        append_kernel(plan, kernel);
    }
}
