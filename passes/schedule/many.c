/* Kernels of many parts. Twins share one body of code. The parts of the grid are independent, so
 * those that do not fit may run in earlier launches; a semaphore's phases stay with the last. */
#include "passes/copy.h"
#include "passes/lower/kernel.h"
#include "passes/schedule/launches.h"

/* Scalars. One thread would need registers for all of them at once. */

enum { MOST_SCALARS = 8, FEW_STEPS = 32 };

static bool stands_alone(const Plan *plan, const Part *part, const Store *store) {
    const bool *needed = needed_steps(plan, part, store, 1);
    uint32_t steps = 0;
    FOR_EACH (step, part->steps) {
        if (!needed[(*step)->id]) continue;
        if (++steps > FEW_STEPS) return false;
        if (!(*step)->access) continue;
        FOR_EACH (other, part->stores) {
            if (other != store &&
                buffers_overlap(plan, (*step)->access->buffer, other->access.buffer))
                return false;
        }
    }
    return true;
}

static bool is_separable(const Plan *plan, const Part *part) {
    if (part->domain.rank > 0 || part_folds(part) || part->stores.count <= MOST_SCALARS)
        return false;
    FOR_EACH (store, part->stores) {
        if (!stands_alone(plan, part, store)) return false;
    }
    return true;
}

static Part *part_for_store(Plan *plan, const Part *part, const Store *store) {
    const bool *needed = needed_steps(plan, part, store, 1);
    Copier copier = copier_begin(plan, &part->domain);
    Copy *copy = copy_begin(&copier, part, &copier.whole);
    FOR_EACH (step, part->steps) {
        if (needed[(*step)->id]) copy->steps[(*step)->id] = copy_step(copy, *step);
    }
    copy_store(copy, store);
    return copier_finish(&copier);
}

void separate_scalars(Plan *plan) {
    FOR_EACH (kernel, plan->kernels) {
        for (int phase = 0; phase < PHASE_COUNT; phase++) {
            Parts parts = {0};
            FOR_EACH (part, (*kernel)->phases[phase]) {
                if (!is_separable(plan, *part)) {
                    VEC_PUSH(plan->cx, parts, *part);
                    continue;
                }
                FOR_EACH (store, (*part)->stores)
                    VEC_PUSH(plan->cx, parts, part_for_store(plan, *part, store));
            }
            (*kernel)->phases[phase] = parts;
        }
    }
}

/* Launches */

typedef struct {
    Plan *plan;
    uint32_t at; /* the kernel's number, which each cut moves on */
    Parts piece;
    uint32_t bodies, bytes;
} Packing;

static void cut(Packing *packing) {
    if (packing->piece.count == 0) return;
    const Kernel *kernel = packing->plan->kernels.items[packing->at];
    Kernel *earlier = insert_kernel(packing->plan, packing->at);
    earlier->threads = kernel->threads;
    earlier->resident = kernel->resident;
    earlier->phases[PHASE_GRID] = packing->piece;
    *packing = (Packing){packing->plan, .at = packing->at + 1};
}

static void join(const Plan *plan, Part *const *parts, uint32_t count) {
    Twins *twins = count > 1 ? NEW(plan->cx, Twins) : NULL;
    for (uint32_t i = 0; twins && i < count; i++) {
        VEC_PUSH(plan->cx, twins->parts, parts[i]);
        parts[i]->twins = twins;
    }
}

static void pack_family(Packing *packing, const Twins *family) {
    for (uint32_t done = 0; done < family->parts.count;) {
        uint32_t least = family->fixed_bytes + family->row_bytes, rows = 1;
        if (packing->bodies == MAX_PARTS || packing->bytes + least > MAX_PARAM_BYTES) cut(packing);
        packing->bodies++;
        packing->bytes += least;
        for (; done + rows < family->parts.count &&
               packing->bytes + family->row_bytes <= MAX_PARAM_BYTES;
             rows++)
            packing->bytes += family->row_bytes;
        join(packing->plan, family->parts.items + done, rows);
        for (; rows > 0; rows--)
            VEC_PUSH(packing->plan->cx, packing->piece, family->parts.items[done++]);
    }
}

/* Gives the kernel's new number. */
static uint32_t pack_kernel(Plan *plan, uint32_t at) {
    Kernel *kernel = plan->kernels.items[at];
    Packing packing = {plan, .at = at};
    Families families = find_twins(plan, kernel, PHASE_GRID);
    FOR_EACH (family, families) pack_family(&packing, family);
    for (int phase = PHASE_LAST; phase < PHASE_COUNT; phase++) {
        families = find_twins(plan, kernel, (Phase)phase);
        FOR_EACH (family, families) {
            join(plan, family->parts.items, family->parts.count);
            packing.bytes += family->fixed_bytes + family->parts.count * family->row_bytes;
        }
    }
    if (packing.bytes > MAX_PARAM_BYTES && kernel->phases[PHASE_LAST].count > 0) cut(&packing);
    kernel->phases[PHASE_GRID] = packing.piece;
    return packing.at;
}

void pack_parts(Plan *plan) {
    for (uint32_t i = 0; i < plan->kernels.count; i++) {
        const Kernel *kernel = plan->kernels.items[i];
        uint32_t parts = kernel->phases[PHASE_GRID].count + kernel->phases[PHASE_LAST].count;
        if (parts > 1 && kernel_is_generated(kernel) && !kernel_waits_for_grid(kernel))
            i = pack_kernel(plan, i);
    }
}
