#include "runtime/exec/run.h"
#include "support/error.h"

fw_status fw_run(fw_program *program, const fw_call *call, fw_error *error) {
    return program ? program_run(program, call, NULL, error) : NULL_ARGUMENT(error);
}
