/* The inner side of fw_run, for the tools and the tests. */
#ifndef FW_RUNTIME_EXEC_RUN_H
#define FW_RUNTIME_EXEC_RUN_H

#include "fusewire_sim.h"

/* `sim` may be NULL, and back ends other than the simulator ignore it. */
fw_status program_run(fw_program *program, const fw_call *call, const fw_sim_options *sim,
                      fw_error *error);

#endif
