#include "runtime/api/options.h"

#include "runtime/backend.h"
#include "runtime/cuda/code/cache.h"
#include "support/sized.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void fw_text_free(char *text) { free(text); }

const char *const backend_names[] = {
    [FW_BACKEND_AUTO] = "auto",           [FW_BACKEND_CUDA] = "cuda", [FW_BACKEND_CPU] = "cpu",
    [FW_BACKEND_REFERENCE] = "reference", [FW_BACKEND_SIM] = "sim",   NULL};

fw_backend default_backend(void) { return cuda_is_usable() ? FW_BACKEND_CUDA : FW_BACKEND_CPU; }

static fw_status read_repair(const char *name, Repair *repair, fw_error *error) {
    for (int i = REPAIR_NONE + 1; i < REPAIR_COUNT; i++) {
        *repair = (Repair)i;
        if (strcmp(repair_name(*repair), name) == 0) return FW_OK;
    }
    return FAILURE(
        error, FW_ERR_INVALID,
        "unknown repair '%s'; the repairs are barrier, pair, semaphore, halo, grid_sync and split",
        name);
}

const char *const remedy_names[] = {[REMEDY_SPLIT] = "split", [REMEDY_COOPERATIVE] = "cooperative"};

static fw_status read_remedy(const char *name, Remedy *remedy, fw_error *error) {
    for (*remedy = REMEDY_SPLIT; *remedy <= REMEDY_COOPERATIVE; ++*remedy)
        if (strcmp(remedy_names[*remedy], name) == 0) return FW_OK;
    return FAILURE(error, FW_ERR_INVALID,
                   "unknown remedy '%s' for a reduction; the remedies are split and cooperative",
                   name);
}

const char *const gate_names[] = {[GATE_AUTO] = "auto", [GATE_ON] = "on", [GATE_OFF] = "off", NULL};

static fw_status read_gate(const char *given, Gate *gate, fw_error *error) {
    const char *name = given ? given : secure_getenv("FUSEWIRE_TMEM");
    if (!given && !(name && name[0])) return FW_OK;
    for (*gate = GATE_AUTO; *gate <= GATE_OFF; ++*gate)
        if (strcmp(gate_names[*gate], name) == 0) return FW_OK;
    return FAILURE(error, FW_ERR_INVALID, "%s takes auto, on or off, not '%s'",
                   given ? "the option tmem" : "FUSEWIRE_TMEM", name);
}

fw_status options_read(const fw_options *given, Options *options, fw_error *error) {
    fw_options own = {0};
    if (given)
        TRY(read_sized_struct("fw_options", given, offsetof(fw_options, arch) + sizeof own.arch,
                              &own, sizeof own, error));
    if ((unsigned)own.on_hazard > FW_ON_HAZARD_REJECT)
        return FAILURE(error, FW_ERR_INVALID, "unknown hazard policy %d", (int)own.on_hazard);
    if ((unsigned)own.backend > FW_BACKEND_SIM)
        return FAILURE(error, FW_ERR_INVALID, "unknown back end %d", (int)own.backend);
    *options = (Options){.backend = own.backend, .plan.on_hazard = own.on_hazard};
    options->plan.asserts = own.asserts && own.backend != FW_BACKEND_SIM;
    if (own.repair) TRY(read_repair(own.repair, &options->plan.forced, error));
    if (own.reduction) TRY(read_remedy(own.reduction, &options->plan.remedy, error));
    TRY(read_gate(own.tmem, &options->tmem, error));
    TRY(cache_check_setting(error));
    if (!own.arch) return FW_OK;
    Target target = {0};
    TRY(cuda_target_for_arch(own.arch, &target, error));
    snprintf(options->arch, sizeof options->arch, "%s", target.arch);
    return FW_OK;
}
