/* A program's options, and the choice of a back end. */
#ifndef FW_RUNTIME_API_OPTIONS_H
#define FW_RUNTIME_API_OPTIONS_H

#include "ir/options.h"

typedef enum { GATE_AUTO, GATE_ON, GATE_OFF } Gate;

/* fw_options, checked, with the switches that only tools may set. */
typedef struct {
    fw_backend backend;
    char arch[16]; /* empty for the default */
    PlanOptions plan;
    bool no_rescue; /* an internal error saves no reproducer */
    Gate tmem;
} Options;

/* `given` may be NULL. */
fw_status options_read(const fw_options *given, Options *options, fw_error *error);

/* As --device spells them. The list ends with NULL. */
extern const char *const backend_names[];
static inline const char *backend_name(fw_backend backend) { return backend_names[backend]; }

/* As --reduction spells them, and NULL for REMEDY_CHEAPEST. */
extern const char *const remedy_names[];

/* As --tmem spells them. The list ends with NULL. */
extern const char *const gate_names[];

/* What `auto` means where no tensor decides: CUDA if it is usable, and otherwise the CPU. */
fw_backend default_backend(void);

#endif
