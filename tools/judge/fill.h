/* The values that a trial starts with. */
#ifndef FW_TOOLS_JUDGE_FILL_H
#define FW_TOOLS_JUDGE_FILL_H

#include "tools/judge/trial.h"

/* Fills the live bytes of its storages, as trial_create says. */
void trial_fill(Context *cx, const Trial *trial);

#endif
