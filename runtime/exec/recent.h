/* What the checks and the planning of a program's last call came to. A call that differs from it
 * only in where its tensors lie, and in scalars that are not sizes, can skip them. Only small calls
 * whose written tensors lie apart from all others are kept. */
#ifndef FW_RUNTIME_EXEC_RECENT_H
#define FW_RUNTIME_EXEC_RECENT_H

#include "runtime/exec/plans.h"

typedef struct Recent Recent; /* it belongs to one thread at a time, and is a user of its plan */

typedef struct {
    Binding binding;
    fw_device device;
    Prepared *prepared;
    Sizing sizing;
} Decision;

/* Replaces `*place`, which may be NULL, and may become so. */
void recent_keep(Recent **place, const Decision *decision);
void recent_destroy(Recent *recent); /* accepts NULL */
/* If the call is alike, gives the decision with its binding turned to the call's tensors. It lasts
 * as long as `recent`, which may be NULL. */
const Decision *recent_recall(Recent *recent, const fw_call *call);

#endif
