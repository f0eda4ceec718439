/* The simulator allocates while a kernel runs, and so may run out of memory after its first stores.
 * These put the caller's tensors back as they were. */
#ifndef FW_RUNTIME_EXEC_UNDO_H
#define FW_RUNTIME_EXEC_UNDO_H

#include "runtime/call/binding.h"

/* By argument, copies of the host tensors that the call writes. It leaves out any of more than 2^24
 * elements, of which a call that is short enough to simulate touches few. */
const View *undo_save(Context *cx, const Binding *binding);
void undo_restore(const Binding *binding, const View *saved);

#endif
