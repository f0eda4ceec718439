/* Instructions that change nothing here: they steer caches and timing, or order what the simulator
 * keeps in order anyway. */
#include "sim/forms.h"

LANEWISE(no_effect, 0)

enum { PREFETCH = GROUP(HINT) | GROUP(POLICY) };

const Form sim_hint_forms[] = {
    {"nanosleep", "u", TYPE(U32), .compute = no_effect},
    {"prefetch|prefetchu", "m", .allowed = GROUP(SPACE) | GROUP(HINT), .compute = no_effect},
    {"prefetch.tensormap", "m", .allowed = GROUP(SPACE), .compute = no_effect},
    {"cp.async.bulk.prefetch.L2.global", "mu", .allowed = PREFETCH, .compute = no_effect},
    {"cp.async.bulk.prefetch.tensor.L2.global", "c", 0, PREFETCH, GROUP(RANK),
     .compute = no_effect},
    {"createpolicy.fractional|cvt", "d?a", TYPE(B64), GROUP(HINT), .compute = no_effect},
    {"createpolicy.range", "dmuu", TYPE(B64), GROUP(SPACE) | GROUP(HINT), .compute = no_effect},
    {"griddepcontrol.launch_dependents|wait", "", .compute = no_effect},
    {"fence|membar.proxy.alias", "", .compute = no_effect},
    {"fence.proxy.tensormap::generic.release", "", 0, 0, GROUP(SCOPE), .compute = no_effect},
    {"fence.proxy.tensormap::generic.acquire", "mu", 0, 0, GROUP(SCOPE), .compute = no_effect},
    {0},
};
