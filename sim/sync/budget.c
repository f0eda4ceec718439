/* setmaxnreg. A warpgroup may take only the registers that others of its block have given up. */
#include "sim/machine.h"

enum { SM_REGISTERS = 65536, LEAST_BUDGET = 24, MOST_BUDGET = 256, BUDGET_STEP = 8 };

/* What each thread starts with: the most that the kernel's directives allow. 0 if they leave it to
 * the assembler. */
static uint32_t first_budget(const Machine *m) {
    const LaunchBounds *bounds = &m->kernel->bounds;
    uint64_t threads = bounds->block[0] ? m->thread_count : bounds->max_threads;
    uint64_t most = (bounds->max_registers + BUDGET_STEP - 1) / BUDGET_STEP * BUDGET_STEP;
    if (!most && threads && bounds->min_blocks) {
        uint64_t warps = (threads + WARP_SIZE - 1) / WARP_SIZE;
        most = SM_REGISTERS / WARP_SIZE / warps / bounds->min_blocks / BUDGET_STEP * BUDGET_STEP;
    }
    return most < MOST_BUDGET ? (uint32_t)most : MOST_BUDGET;
}

bool sim_set_registers(Machine *m, Warp *group, const Instruction *in) {
    uint64_t wanted = source_value(group, in, 0, 0);
    uint32_t held = group->register_budget ? group->register_budget : first_budget(m);
    bool increases = in->variant;
    const char *problem = NULL;
    if (wanted < LEAST_BUDGET || wanted > MOST_BUDGET || wanted % BUDGET_STEP != 0)
        problem = "a count of registers must be a multiple of 8 from 24 to 256";
    else if (held && (increases ? wanted < held : wanted > held))
        problem = context_format(&m->cx, "each thread has %u registers, so this is no %s", held,
                                 increases ? "increase" : "decrease");
    if (problem) {
        sim_note_problem(m, FW_SIM_INVALID_OPERAND, site_of(group, 0, in), problem);
        return false;
    }
    if (first_budget(m)) {
        uint32_t available = group->block->spare_registers + held;
        if (wanted > available) return false;
        group->block->spare_registers = available - (uint32_t)wanted;
    }
    group->register_budget = (uint32_t)wanted;
    return true;
}
