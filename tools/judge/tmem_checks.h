/* What the tensor-memory kernels must pass before a GPU trusts them. The checks run alike on a GPU
 * and, at smaller sizes, in the simulator. */
#ifndef FW_TOOLS_JUDGE_TMEM_CHECKS_H
#define FW_TOOLS_JUDGE_TMEM_CHECKS_H

#include "runtime/api/program.h"

typedef struct {
    const char *op, *detail;
    fw_status status;    /* FW_ERR_FINDING for a wrong result */
    const char *failure; /* NULL for FW_OK */
} TmemOutcome;

typedef struct {
    fw_backend backend;  /* FW_BACKEND_CUDA, for GPU 0, or FW_BACKEND_SIM */
    int multiprocessors; /* of the GPU, which some checks fill several times over */
    const char *only;    /* the name of the one op to check, or NULL for all four */
    void (*report)(const TmemOutcome *outcome); /* after each check */
} TmemChecks;

/* Gives the status of the first check that failed, or FW_OK. */
fw_status tmem_check(const TmemChecks *checks);
/* The same, and it records for GPU 0 whether they all passed. The old record goes first, so that a
 * check that hangs or crashes leaves none. `record` gets FW_OK, or why it could not be kept. */
fw_status tmem_examine(const TmemChecks *checks, fw_error *record);

#endif
