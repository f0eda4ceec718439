/* What the alias check and the repairs share. */
#ifndef FW_PASSES_ALIAS_ALIAS_H
#define FW_PASSES_ALIAS_ALIAS_H

#include "passes/passes.h"

/* The update that writes, in each iteration of this domain, the very element that `read` reads in
 * it, or NO_UPDATE. Destinations are disjoint, so no other update touches what such a read sees. */
int read_owner(const Plan *plan, const Shape *domain, const Access *read);

/* For each update, its write and the reads that are not proved to come first. */
Verdict *judge_updates(Plan *plan);

#endif
