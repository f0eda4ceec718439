/* Stands in for the CPU's code generator. It fails on any kernel with a sine, and its other kernels
 * do nothing, so that the tests have an internal error and a mismatch to reproduce. */
#include "codegen/llvm/interface.h"

static bool has_sine(const KirRegion *region) {
    FOR_EACH (inst, region->insts) {
        if (((*inst)->op == KIR_MATH && (*inst)->math == OP_SIN) ||
            ((*inst)->body && has_sine((*inst)->body)))
            return true;
    }
    return false;
}

static fw_status compile(const KirModule *module, const char *cpu, Jit **jit, fw_error *error) {
    (void)cpu;
    *jit = (Jit *)module;
    FOR_EACH (kernel, module->kernels) {
        if (!has_sine((*kernel)->body)) continue;
        *error = (fw_error){FW_ERR_INTERNAL, .message = "internal error: a planted fault"};
        return error->status;
    }
    return FW_OK;
}

static void do_nothing(const uint64_t *params, uint64_t first, uint64_t end) {
    (void)params, (void)first, (void)end;
}

static BlockRunner runner(const Jit *jit, uint32_t position) {
    (void)jit, (void)position;
    return do_nothing;
}

static void destroy(Jit *jit) { (void)jit; }

const JitInterface fw_jit_interface = {JIT_VERSION, JIT_LAYOUT, .compile = compile,
                                       .runner = runner, .destroy = destroy};
