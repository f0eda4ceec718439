/* Happens-before for tensor memory. Of an operation a thread may know two things, each an event:
 * that it has completed, and that its own thread has since run fence::before_thread_sync. Barriers
 * and mbarriers pass both on. They count for a later operation only once its thread has run
 * fence::after_thread_sync.
 *
 * Less will do in two cases. A warp's own load or store need only have completed. And an MMA need
 * not have completed before the next with the same accumulator and shape. */
#include "sim/tensor_cores/tmem.h"

static TmemWarp *state_of(const Warp *warp) { return &warp->block->tmem->warps[warp->index]; }

static Event fence_after(Event completion) {
    return (Event){completion.number + TMEM_QUEUES, completion.time};
}

Event tmem_issue(Machine *m, Warp *warp, unsigned queue) {
    TmemWarp *state = state_of(warp);
    if (!state->first_event) state->first_event = order_new_events(m, 2 * TMEM_QUEUES);
    return (Event){state->first_event + queue, state->issued[queue]++};
}

/* No event if the queue has had nothing. */
static Event latest_of(const Warp *warp, unsigned queue) {
    const TmemWarp *state = state_of(warp);
    if (state->issued[queue] == 0) return (Event){0};
    return (Event){state->first_event + queue, state->issued[queue] - 1};
}

void tmem_wait(Machine *m, Warp *warp, const Instruction *in) {
    Event latest = latest_of(warp, LOAD_QUEUE + in->variant);
    if (latest.number) order_learn_finished(m, warp, ALL_LANES, latest);
}

static void fence_queue(Machine *m, Warp *warp, Lanes lanes, unsigned queue) {
    Event latest = latest_of(warp, queue);
    if (latest.number) order_learn_finished(m, warp, lanes, fence_after(latest));
}

void tmem_fence(Machine *m, Warp *warp, TmemFenceKind kind, Lanes lanes) {
    if (kind == FENCE_AFTER_SYNC) {
        for (EACH_LANE(lane, lanes))
            vclock_assign(&m->clocks, &state_of(warp)->fenced[lane],
                          order_finished_events(warp->order[lane].known));
        return;
    }
    fence_queue(m, warp, lanes, LOAD_QUEUE);
    fence_queue(m, warp, lanes, STORE_QUEUE);
    for (EACH_LANE(lane, lanes)) fence_queue(m, warp, 1U << lane, lane);
}

Event tmem_commit(Machine *m, Warp *warp, unsigned lane, Clock **released) {
    tmem_fence(m, warp, FENCE_BEFORE_SYNC, 1U << lane);
    Event latest = latest_of(warp, lane);
    if (latest.number) order_add_event(m, latest, EVENT_FINISHED, released);
    return latest;
}

/* What is missing between two accesses, the gravest last. */
typedef enum {
    LACKS_NOTHING,
    LACKS_AFTER_FENCE,
    LACKS_BEFORE_FENCE,
    LACKS_COMPLETION,
    LACK_COUNT
} Lack;

static bool is_mma(const TmemUse *use) {
    return use->kind == USE_FACTOR || use->kind == USE_ACCUMULATOR;
}

static bool is_same_operation(const TmemUse *a, const TmemUse *b) {
    return a->event.number == b->event.number && a->event.time == b->event.time &&
           a->kind == b->kind;
}

static Lack lack_of_thread(const TmemAccess *access, unsigned lane, const TmemUse *earlier) {
    const Warp *warp = access->warp;
    const Clock *known = warp->order[lane].known, *fenced = state_of(warp)->fenced[lane];
    bool pipelined = earlier->pipeline && earlier->pipeline == access->use.pipeline;
    if (pipelined && earlier->event.number == access->use.event.number) return LACKS_NOTHING;
    Event fence = fence_after(earlier->event);
    if (!order_has_finished(known, pipelined ? fence : earlier->event)) return LACKS_COMPLETION;
    if (!is_mma(earlier) && earlier->site.thread / WARP_SIZE == warp->index) return LACKS_NOTHING;
    if (!order_has_finished(known, fence)) return LACKS_BEFORE_FENCE;
    bool ordered = order_has_finished(fenced, fence) &&
                   (pipelined || order_has_finished(fenced, earlier->event));
    return ordered ? LACKS_NOTHING : LACKS_AFTER_FENCE;
}

typedef struct {
    TmemUse earlier;
    Lack lack;
    unsigned lane; /* of the later access's thread that lacks it */
} Verdict;

/* An access is reported with one earlier instruction for each thing that it may lack. */
typedef struct {
    const TmemAccess *access;
    Verdict recent[2]; /* on a read and on a write, since neighbouring cells have one history */
    Verdict faults[LACK_COUNT];
    Area areas[LACK_COUNT];
} Comparison;

static Verdict judge(const TmemAccess *access, const TmemUse *earlier) {
    Verdict verdict = {*earlier, LACKS_NOTHING, 0};
    if (is_same_operation(earlier, &access->use)) return verdict;
    for (EACH_LANE(lane, access->threads)) {
        Lack lack = lack_of_thread(access, lane, earlier);
        if (lack > verdict.lack) verdict = (Verdict){*earlier, lack, lane};
    }
    return verdict;
}

static void compare(Comparison *c, const TmemUse *earlier, unsigned band, uint32_t column) {
    Verdict *verdict = &c->recent[earlier->kind >= USE_STORE];
    if (!is_same_operation(&verdict->earlier, earlier)) *verdict = judge(c->access, earlier);
    if (verdict->lack == LACKS_NOTHING) return;
    Verdict *fault = &c->faults[verdict->lack];
    if (fault->lack == LACKS_NOTHING) *fault = *verdict;
    if (fault->earlier.site.in == earlier->site.in)
        area_include(&c->areas[verdict->lack], band, c->access->area.lanes[band], column);
}

static const char *remedy(const TmemUse *earlier, const TmemUse *later, Lack lack) {
    if (lack == LACKS_AFTER_FENCE)
        return "the second thread has no tcgen05.fence::after_thread_sync after its wait";
    if (lack == LACKS_BEFORE_FENCE)
        return "the first thread has no tcgen05.fence::before_thread_sync before its signal";
    if (earlier->kind == USE_LOAD) return "no tcgen05.wait::ld is ordered between them";
    if (earlier->kind == USE_STORE) return "no tcgen05.wait::st is ordered between them";
    if (earlier->pipeline && earlier->pipeline == later->pipeline)
        return "two threads issue them, with no thread-sync fences and barrier between";
    return is_mma(later) ? "no wait for a tcgen05.commit is ordered between them, and MMAs keep "
                           "their order only on one accumulator with one shape"
                         : "no wait for a tcgen05.commit is ordered between them";
}

static void report(Machine *m, const TmemAccess *access, const Verdict *fault, const Area *area) {
    static const char *const names[] = {[USE_LOAD] = "a load",
                                        [USE_FACTOR] = "an MMA's read of A",
                                        [USE_STORE] = "a store",
                                        [USE_ACCUMULATOR] = "an MMA's write of D",
                                        [USE_FREE] = "a dealloc"};
    const TmemUse *earlier = &fault->earlier, *later = &access->use;
    /* One missing wait or fence is one finding, however many MMAs it is missing for. */
    bool blames_first = fault->lack != LACKS_AFTER_FENCE && !is_mma(earlier);
    const char *problem = context_format(
        &m->cx, "%s and then %s meet in %s: %s", names[earlier->kind], names[later->kind],
        area_name(m, access->warp->block->tmem, area), remedy(earlier, later, fault->lack));
    sim_note_finding(
        m,
        (Finding){fault->lack == LACKS_COMPLETION ? FW_SIM_TMEM_RACE : FW_SIM_MISSING_TCGEN05_FENCE,
                  {earlier->site, site_of(access->warp, fault->lane, later->site.in)},
                  .problem = problem,
                  .blame = blames_first ? BLAME_FIRST : BLAME_SECOND});
}

void tmem_forget(TensorMemory *tmem, TmemBand *band) {
    while (band->reads) {
        TmemUse *read = band->reads;
        band->reads = read->next;
        read->next = tmem->unused;
        tmem->unused = read;
    }
}

/* A queue completes in order, so its latest read stands in for the others. */
static void add_read(Machine *m, TensorMemory *tmem, TmemBand *band, TmemUse use) {
    TmemUse **link = &band->reads;
    while (*link && (*link)->event.number != use.event.number) link = &(*link)->next;
    if (*link) {
        use.next = (*link)->next;
    } else {
        *link = tmem->unused ? tmem->unused : NEW(&m->cx, TmemUse);
        tmem->unused = (*link)->next;
    }
    **link = use;
}

static void visit(Machine *m, Comparison *c, unsigned index, uint32_t column) {
    const TmemUse *use = &c->access->use;
    TensorMemory *tmem = c->access->warp->block->tmem;
    TmemBand *band = &tmem->bands[column][index];
    if (band->write.event.number) compare(c, &band->write, index, column);
    if (use->kind < USE_STORE) {
        add_read(m, tmem, band, *use);
        return;
    }
    for (const TmemUse *read = band->reads; read; read = read->next)
        compare(c, read, index, column);
    tmem_forget(tmem, band);
    band->write = *use;
}

void tmem_check_order(Machine *m, const TmemAccess *access) {
    if (m->options.no_race_detection) return;
    const Area *area = &access->area;
    Comparison c = {.access = access};
    for (uint32_t column = area->column; column < area->column + area->column_count; column++)
        for (unsigned band = 0; band < BAND_COUNT; band++)
            if (area->lanes[band]) visit(m, &c, band, column);
    for (Lack lack = LACKS_COMPLETION; lack > LACKS_NOTHING; lack--)
        if (c.faults[lack].lack) report(m, access, &c.faults[lack], &c.areas[lack]);
}
