/* Fuzzes the simulator's loader. */
#include "fusewire_sim.h"
#include "sim/module.h"
#include "tests/fuzz/fuzz.h"

/* The machine follows these numbers with no check of its own. */
static void expect_sound(const PtxKernel *kernel) {
    FOR_EACH (in, kernel->code) {
        EXPECT(in + in->sides < kernel->code.items + kernel->code.count, "line %d", in->ptx_line);
        for (uint32_t i = 0; i < in->target_count; i++)
            EXPECT(in->targets[i] < kernel->code.count, "line %d", in->ptx_line);
        for (unsigned i = 0; i < in->result_count; i++)
            EXPECT(in->results[i] < kernel->row_count, "line %d", in->ptx_line);
        for (unsigned i = 0; i < in->source_count; i++)
            EXPECT(in->sources[i] < kernel->row_count || in->sources[i] >= SLOT_CONSTANT, "line %d",
                   in->ptx_line);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fw_sim_module *module;
    fw_error error;
    if (succeeded(fw_sim_module_load((const char *)data, size, NULL, &module, &error), &error)) {
        FOR_EACH (kernel, module->kernels) expect_sound(kernel);
    } else {
        EXPECT(!module && error.line > 0, "%s", error.message);
    }
    fw_sim_module_destroy(module);
    return 0;
}
