/* fw_sim_run: refuses what the driver would refuse, lays out the launch's memory, and runs it. */
#include "sim/machine.h"
#include "support/sized.h"

#include <inttypes.h>
#include <string.h>

/* An H100's limits. */
enum {
    SM_COUNT = 132,
    SM_BLOCKS = 32,
    SM_WARPS = 64,
    SM_SHARED_BYTES = 228 * 1024,
    DYNAMIC_SHARED_ALIGNMENT = 1024
};

static uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }

static uint32_t check_extents(Machine *m, const char *name, uint32_t extents[3],
                              const uint32_t most[3]) {
    uint64_t count = 1;
    for (int axis = 0; axis < 3; axis++) {
        if (axis > 0 && extents[axis] == 0) extents[axis] = 1;
        if (extents[axis] == 0 || extents[axis] > most[axis])
            fail(&m->cx, FW_ERR_INVALID, "the %s's %c must be from 1 to %" PRIu32, name,
                 "xyz"[axis], most[axis]);
        count *= extents[axis];
    }
    if (count > most[0])
        fail(&m->cx, FW_ERR_INVALID, "the %s has %" PRIu64 " members, and may have %" PRIu32, name,
             count, most[0]);
    return (uint32_t)count;
}

static void check_shape(Machine *m) {
    const PtxKernel *kernel = m->kernel;
    m->block_count =
        check_extents(m, "grid", m->launch.grid, (uint32_t[]){INT32_MAX, UINT16_MAX, UINT16_MAX});
    m->thread_count = check_extents(m, "block", m->launch.block, (uint32_t[]){1024, 1024, 64});
    m->warp_count = (m->thread_count + WARP_SIZE - 1) / WARP_SIZE;
    bool fits = !kernel->bounds.max_threads || m->thread_count <= kernel->bounds.max_threads;
    for (int axis = 0; axis < 3 && kernel->bounds.block[0]; axis++)
        fits &= kernel->bounds.block[axis] == m->launch.block[axis];
    if (!fits)
        fail(&m->cx, FW_ERR_INVALID,
             "a block of %" PRIu32 " threads breaks the launch bounds of %s", m->thread_count,
             kernel->name);
}

static void check_cluster(Machine *m) {
    const LaunchBounds *bounds = &m->kernel->bounds;
    if (bounds->needs_cluster && !bounds->cluster[0])
        fail(&m->cx, FW_ERR_INVALID,
             "%s needs clusters, and has no .reqnctapercluster to size them", m->kernel->name);
    for (int axis = 0; axis < 3; axis++)
        m->cluster[axis] = bounds->cluster[0] ? (uint32_t)bounds->cluster[axis] : 1;
    m->cluster_size =
        check_extents(m, "cluster", m->cluster,
                      (uint32_t[]){MAX_CLUSTER_BLOCKS, MAX_CLUSTER_BLOCKS, MAX_CLUSTER_BLOCKS});
    for (int axis = 0; axis < 3; axis++)
        if (m->launch.grid[axis] % m->cluster[axis] != 0)
            fail(&m->cx, FW_ERR_INVALID,
                 "the grid's %c is %" PRIu32 ", which is no multiple of the cluster's %" PRIu32,
                 "xyz"[axis], m -> launch.grid[axis], m->cluster[axis]);
}

static void apply_options(Machine *m) {
    fw_sim_options *options = &m->options;
    if ((unsigned)options->block_order > FW_SIM_SHUFFLED ||
        (unsigned)options->warp_order > FW_SIM_SHUFFLED)
        fail(&m->cx, FW_ERR_INVALID, "an order must be forward, reverse or shuffled");
    if (!options->step_limit) options->step_limit = FW_SIM_DEFAULT_STEP_LIMIT;
    if (!options->finding_limit) options->finding_limit = FW_SIM_DEFAULT_FINDING_LIMIT;

    uint64_t shared = m->kernel->static_shared_bytes + m->launch.shared_bytes;
    uint64_t per_sm = smaller(smaller(SM_BLOCKS, SM_WARPS / m->warp_count),
                              SM_SHARED_BYTES / (shared + RESERVED_SHARED_BYTES));
    if (per_sm == 0)
        fail(&m->cx, FW_ERR_INVALID, "%" PRIu64 " bytes of shared memory do not fit a block",
             shared);
    if (!options->resident_blocks) options->resident_blocks = SM_COUNT * per_sm;
    if (m->cluster_size > options->resident_blocks)
        fail(&m->cx, FW_ERR_INVALID,
             "a cluster of %" PRIu32 " blocks, where %" PRIu64 " can be resident", m->cluster_size,
             options->resident_blocks);
    if (m->launch.cooperative && m->block_count > options->resident_blocks)
        fail(&m->cx, FW_ERR_INVALID,
             "a cooperative launch of %" PRIu32 " blocks, where %" PRIu64 " can be resident",
             m->block_count, options->resident_blocks);
}

/* `window` is the host memory behind the variable's state space, if there is only one copy. */
static void add_variable(Machine *m, Variable variable, uint8_t *window) {
    Space space = space_of(variable.address);
    bool read_only = space == SPACE_CONST || space == SPACE_PARAM, shared = space == SPACE_SHARED;
    Region region = {variable.name,
                     .origin = variable.address,
                     .low = variable.address,
                     .high = variable.address + variable.bytes,
                     .flags = read_only ? FW_SIM_READ_ONLY
                              : shared  ? FW_SIM_UNWRITTEN
                                        : 0,
                     .meets_writable = !read_only,
                     .meets_unwritten = shared};
    if (window) region.host = window + (variable.address - window_of(space));
    VEC_PUSH(&m->cx, m->regions, region);
}

static void add_variables(Machine *m, const Variables *variables, uint8_t *window) {
    for (uint32_t i = 0; i < variables->count; i++) add_variable(m, variables->items[i], window);
}

/* It counts as written: cooperative groups set up their barriers there with atomics on single bits.
 */
static void add_group_scratch(Machine *m) {
    uint64_t start = window_of(SPACE_SHARED) + GROUP_SCRATCH_ADDRESS;
    VEC_PUSH(&m->cx, m->regions,
             (Region){"group_scratch", .origin = start, .low = start,
                      .high = window_of(SPACE_SHARED) + RESERVED_SHARED_BYTES,
                      .meets_writable = true});
}

static uint8_t *copy_parameters(Machine *m) {
    const Variables *parameters = &m->kernel->parameters;
    if (m->launch.parameter_count != parameters->count)
        fail(&m->cx, FW_ERR_INVALID, "%s takes %" PRIu32 " parameters, but was given %zu",
             m->kernel->name, parameters->count, m->launch.parameter_count);
    uint8_t *bytes = context_alloc(&m->cx, m->kernel->parameter_bytes, 1);
    for (uint32_t i = 0; i < parameters->count; i++) {
        const Variable *parameter = &parameters->items[i];
        if (!m->launch.parameters || !m->launch.parameters[i])
            fail(&m->cx, FW_ERR_INVALID, "the pointer to parameter %" PRIu32 " is NULL", i);
        memcpy(bytes + (parameter->address - window_of(SPACE_PARAM)), m->launch.parameters[i],
               parameter->bytes);
    }
    return bytes;
}

static void lay_out_memory(Machine *m) {
    const PtxKernel *kernel = m->kernel;
    FOR_EACH (region, m->memory->regions) VEC_PUSH(&m->cx, m->regions, *region);
    add_variables(m, &kernel->parameters, copy_parameters(m));
    uint8_t *image = sim_module_image(m->memory, m->module);
    memset(image, 0, m->module->variables.items[0].bytes); /* the grid's workspace */
    add_variables(m, &m->module->variables, image);
    add_variables(m, &kernel->shared, NULL);

    m->dynamic_shared_address = (kernel->shared_end + DYNAMIC_SHARED_ALIGNMENT - 1) /
                                DYNAMIC_SHARED_ALIGNMENT * DYNAMIC_SHARED_ALIGNMENT;
    m->shared_end = m->dynamic_shared_address + m->launch.shared_bytes;
    if (kernel->dynamic_shared_name)
        add_variable(m,
                     (Variable){kernel->dynamic_shared_name,
                                window_of(SPACE_SHARED) + m->dynamic_shared_address,
                                m->launch.shared_bytes},
                     NULL);
    if (kernel->special_rows >> ROW_RESERVED_SHARED_ADDRESS & 1) add_group_scratch(m);
    add_variable(m, (Variable){"frame", window_of(SPACE_LOCAL), kernel->local_bytes}, NULL);
    m->recent_region = NEW_ARRAY(&m->cx, const Region *, kernel->code.count);
}

static void run(void *argument) {
    Machine *m = argument;
    m->clocks.cx = &m->cx;
    check_shape(m);
    check_cluster(m);
    apply_options(m);
    lay_out_memory(m);
    sim_run_grid(m);
}

/* A launch allocates in two contexts, the memory's and its own, and either may fail. */
static void run_within_memory(void *argument) {
    Machine *m = argument;
    Context *outer = &m->memory->cx;
    fail_unless_ok(outer, context_protect(&m->cx, outer->error, run, m));
}

static fw_status run_and_report(Machine *m, fw_sim_report **report, fw_error *error) {
    fw_status status = context_protect(&m->memory->cx, error, run_within_memory, m);
    return status == FW_OK ? sim_make_report(m, report, error) : status;
}

fw_status fw_sim_run(const fw_sim_module *module, fw_sim_memory *memory,
                     const fw_sim_launch *launch, const fw_sim_options *options,
                     fw_sim_report **report, fw_error *error) {
    if (report) *report = NULL;
    Machine m = {.module = module, .memory = memory};
    TRY(read_sized_struct("fw_sim_launch", launch,
                          offsetof(fw_sim_launch, parameter_count) + sizeof(size_t), &m.launch,
                          sizeof m.launch, error));
    if (options)
        TRY(read_sized_struct("fw_sim_options", options,
                              offsetof(fw_sim_options, resident_blocks) + sizeof(uint64_t),
                              &m.options, sizeof m.options, error));
    if (!module || !memory || !m.launch.kernel)
        return FAILURE(error, FW_ERR_INVALID, "a module, a memory and a kernel's name are needed");
    m.kernel = sim_find_kernel(module, m.launch.kernel, error);
    if (!m.kernel) return FW_ERR_INVALID;

    fw_sim_report *made = NULL;
    fw_status status = run_and_report(&m, &made, error);
    context_release(&m.cx);
    if (made && made->finding_count > 0) status = FAILURE(error, FW_ERR_FINDING, "%s", made->text);
    if (report)
        *report = made;
    else
        fw_sim_report_destroy(made);
    return status;
}
