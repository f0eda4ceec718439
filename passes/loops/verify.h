/* The plan's verifier. It changes nothing, and trusts no pass's notes about safety. */
#ifndef FW_PASSES_LOOPS_VERIFY_H
#define FW_PASSES_LOOPS_VERIFY_H

#include "passes/loops/depend.h"

/* The first way in which the plan breaks the rules of its form, or NULL. */
const char *plan_fault(const Plan *plan);

#endif
