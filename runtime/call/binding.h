/* Checks a call against a graph. Nothing here writes to the caller's memory. */
#ifndef FW_RUNTIME_CALL_BINDING_H
#define FW_RUNTIME_CALL_BINDING_H

#include "ir/index/signature.h"
#include "runtime/call/sizes.h"
#include "support/sized.h"

enum { CALL_STACK_BYTES = 8192 }; /* most calls need no more, and so no malloc */

typedef enum {
    BIND_INPUTS, /* ignores the call's outputs, and the tensors' data may be NULL */
    BIND_PLAN,   /* likewise, but looks at any outputs that there are */
    BIND_RUN
} BindMode;

typedef struct {
    const Graph *graph;
    const fw_call *call;
    int64_t *sizes;
    /* The inputs, then the outputs. A view with NULL data overlaps nothing, and is aligned. */
    View *views;
    bool *supplied; /* by output: the caller gave its memory */
    bool has_device;
    fw_device device;
    Overlaps overlaps; /* check_memory finds them */
} Binding;

/* Checks the tensors' types and shapes, and the sizes' constraints. */
Binding bind_call(Context *cx, const SizeRules *rules, const fw_call *call, BindMode mode);
/* Whether two updates write one byte, or one does twice; `found` then has it twice. It reads the
 * binding's graph, sizes, inputs and overlaps. */
bool find_double_write(Context *cx, const Binding *binding, const Update *found[2]);
/* Finds how the updated inputs overlap. Fails with FW_ERR_ALIAS if two writes reach one byte, or
 * one reaches read-only memory. */
void check_memory(Context *cx, Binding *binding);
/* Follows check_memory. */
Layout layout_of_call(Context *cx, const Binding *binding);

/* Copies a caller's struct, which may be of an earlier or a later release. */
fw_status call_read(const fw_call *given, fw_call *call, fw_error *error);

#endif
