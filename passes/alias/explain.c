/* The words for a verdict. */
#include "passes/alias/witness.h"

static const char *element_string(Context *cx, const Touch *touch) {
    const Buffer *buffer = touch->site.access->buffer;
    Text text = {.cx = cx};
    text_add(&text, buffer->name);
    text_integers(&text, touch->element, buffer->shape.rank);
    return text_string(&text);
}

static const char *iteration_string(Context *cx, const Touch *touch) {
    const LoopNest *nest = touch->site.nest;
    Text text = {.cx = cx};
    text_add(&text, "iteration ");
    text_integers(&text, touch->iteration, nest->domain.rank);
    text_printf(&text, " of the loop that stores '%s'", nest->stores.items[0].access.buffer->name);
    return text_string(&text);
}

static const char *describe_read(Context *cx, const Witness *witness) {
    const Site *read = &witness->read.site, *write = &witness->write.site;
    const Buffer *buffer = read->access->buffer, *target = write->access->buffer;
    const char *shared =
        buffer == target ? "" : context_format(cx, ", which shares memory with '%s'", target->name);
    if (!witness->proved)
        return context_format(cx,
                              "this reads '%s'%s, and could not be proved to come before the store "
                              "or to miss it",
                              buffer->name, shared);
    return context_format(cx, "%s reads %s here%s, and %s", iteration_string(cx, &witness->read),
                          element_string(cx, &witness->read), shared,
                          read->kernel > write->kernel ? "runs in a later kernel"
                                                       : "nothing makes it run first");
}

static const char *describe_safety(Context *cx, const Verdict *verdict) {
    static const char *const grounds[GROUND_COUNT] = {
        "is in an earlier kernel", "is in the iteration that stores the element",
        "is of another update's destination", "provably misses what other iterations store",
        "misses what other iterations store in this call"};
    Text text = {.cx = cx};
    for (int i = 0; i < GROUND_COUNT; i++)
        if (verdict->grounds >> i & 1)
            text_printf(&text, "%s%s", text.length ? ", or " : "", grounds[i]);
    if (verdict->racing.count > 0)
        text_printf(&text, "%scould run first, and is ordered by the compiler",
                    text.length ? ", or " : "");
    if (text.length == 0) return "nothing reads its old value";
    return context_format(cx, "each read of its memory %s", text_string(&text));
}

const char *explain_verdict(Context *cx, const Verdict *verdict) {
    static const char *const repairs[REPAIR_COUNT] = {
        [REPAIR_BARRIER] =
            "an element's readers are in its writer's block, which stores only once it has read",
        [REPAIR_PAIR] =
            "one block takes an element and its mirror, and reads both before it stores",
        [REPAIR_SEMAPHORE] = "the last block to finish reading does the store",
        [REPAIR_HALO] = "an earlier kernel saves the elements that other blocks read",
        [REPAIR_GRID_SYNC] = "no block stores until all have read",
        [REPAIR_SPLIT] = "the value goes to a temporary, and a last kernel copies it"};
    if (verdict->verdict == FW_VERDICT_SAFE) return describe_safety(cx, verdict);
    if (verdict->repair && verdict->racing.count == 0) return "an earlier kernel does its reads";
    return repairs[verdict->repair];
}

static const char *describe_remedy(Context *cx, const Verdict *verdict, const Witness *witness) {
    const Buffer *read = witness->read.site.access->buffer, *target = verdict->write.access->buffer;
    const char *by_hand =
        read == target
            ? "return the new value instead, and store it after the call"
            : context_format(cx, "pass '%s' and '%s' in separate memory", read->name, target->name);
    return context_format(cx,
                          "to fix it, use the policy 'repair' (--on-hazard repair), which delays "
                          "the store until every read is done; or %s",
                          by_hand);
}

void explain_hazard(Text *text, const Plan *plan, const Verdict *verdict, const Witness *witness) {
    Context *cx = text->cx;
    const Source *source = &plan->graph->source;
    const Access *write = verdict->write.access;
    const char *claim = context_format(cx, "the update of '%s' %s race with a read",
                                       write->buffer->name, witness->proved ? "would" : "might");
    if (witness->proved)
        claim = context_format(cx, "%s: %s writes %s", claim, iteration_string(cx, &witness->write),
                               element_string(cx, &witness->write));
    source_message(text, source, write->span,
                   verdict->verdict == FW_VERDICT_REJECTED ? "error" : "note", claim);
    source_message(text, source, witness->read.site.access->span, "note",
                   describe_read(cx, witness));
    if (verdict->verdict == FW_VERDICT_REJECTED)
        text_printf(text, "\nnote: %s", describe_remedy(cx, verdict, witness));
}

void plan_require_accepted(const Plan *plan) {
    int rejected = plan_first_rejected(plan);
    if (rejected == NO_UPDATE || plan->options.unguarded) return;
    const Verdict hazard = hazard_of(plan, &plan->verdicts[rejected]), *verdict = &hazard;
    Witness witness = find_witness(plan, verdict);
    Text text = {.cx = plan->cx};
    explain_hazard(&text, plan, verdict, &witness);
    fail_with_text(&text, FW_ERR_HAZARD, &plan->graph->source, verdict->write.access->span);
}
