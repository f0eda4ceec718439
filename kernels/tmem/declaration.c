/* Refuses a declaration that makes no sense, before anything is worked out from it. */
#include "kernels/tmem/planner.h"

#include <string.h>

static bool reads(const TmemStep *step, const Region *region) {
    return step->action == TMEM_LOAD ? step->region == region
                                     : step->a.region == region || step->b.region == region;
}

static const char *check_region(const Tmem *tmem, const Region *region) {
    bool written = false, repeatedly = false, is_read = false, read_each_round = false;
    FOR_EACH (entry, tmem->steps) {
        const TmemStep *step = *entry;
        if (region->stages && step->region == region) return "is in shared memory, which TMA fills";
        if (reads(step, region) && !written && !region->stages && !region->carried)
            return "is read before it is written, and is not carried from the round before";
        is_read |= reads(step, region);
        read_each_round |= reads(step, region) && !step->last;
        written |= step_writes(step, region);
        repeatedly |= step_writes(step, region) && !step->last && tmem->repeats;
    }
    if (is_read && !written && !region->stages) return "is never written";
    if (is_read && repeatedly && !read_each_round && !region->carried)
        return "is written in each round and read only in the last, so it must be carried";
    if (region->pinned && (region->start < 0 || region->start >= TMEM_COLUMNS))
        return "starts outside the 512 columns";
    return NULL;
}

static const char *check_step(const Tmem *tmem, const TmemStep *step) {
    if ((uint64_t)(step->awaits | step->awaits_earlier) >> tmem->steps.count)
        return "waits for a step that there is not";
    for (uint32_t i = 0; tmem->repeats && i < tmem->steps.count; i++) {
        uint32_t awaits = step->awaits_earlier | (step->last ? 0 : step->awaits);
        if (awaits >> i & 1 && tmem->steps.items[i]->last)
            return "waits for a step in a round in which that does not run";
    }
    return NULL;
}

/* Whether name number `at` has come before, but not just before. */
static bool is_apart(const char *const *names, uint32_t at) {
    for (uint32_t i = 0; i + 1 < at; i++)
        if (strcmp(names[i], names[at]) == 0) return strcmp(names[at - 1], names[at]) != 0;
    return false;
}

const char *check_declaration(Context *cx, const Tmem *tmem) {
    static const char apart[] = "does not follow the others of its name";
    const char **names = context_alloc(cx, tmem->regions.count + tmem->steps.count, sizeof *names);
    for (uint32_t i = 0; i < tmem->regions.count; i++) {
        const Region *region = tmem->regions.items[i];
        names[i] = region->name;
        const char *problem = is_apart(names, i) ? apart : check_region(tmem, region);
        if (problem)
            return context_format(cx, "%s %s", tmem_region_name(cx, tmem, region), problem);
    }
    for (uint32_t i = 0; i < tmem->steps.count; i++) {
        const TmemStep *step = tmem->steps.items[i];
        names[i] = step->name;
        const char *problem = is_apart(names, i) ? apart : check_step(tmem, step);
        if (problem) return context_format(cx, "%s %s", tmem_step_name(cx, tmem, step), problem);
    }
    return NULL;
}
