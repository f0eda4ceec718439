/* Finds out whether a wrong tensor is a rearrangement of the right one. */
#ifndef FW_TOOLS_JUDGE_RELATION_H
#define FW_TOOLS_JUDGE_RELATION_H

#include "tools/judge/compare.h"

/* Appends a line like "  out[m,d] = expected[m,2d] ..." if one relation between the indices
 * explains most of the differing elements for which it is in range, and chance does not. */
void describe_rearrangement(Text *text, const Mismatch *mismatch);

#endif
