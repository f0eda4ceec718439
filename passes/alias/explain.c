/* The words for a hazard. */
#include "passes/alias/witness.h"

static const char *element_string(Context *cx, const Touch *touch) {
    const Buffer *buffer = touch->site.access->buffer;
    Text text = {.cx = cx};
    text_add(&text, buffer->name);
    text_integers(&text, touch->element, buffer->shape.rank);
    return text_string(&text);
}

static const char *iteration_string(Context *cx, const Touch *touch) {
    const Part *part = touch->site.part;
    Text text = {.cx = cx};
    text_add(&text, "iteration ");
    text_integers(&text, touch->iteration, part->domain.rank);
    text_printf(&text, " of the loop that stores '%s'", part->stores.items[0].access.buffer->name);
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

static const char *describe_remedy(Context *cx, const Verdict *verdict, const Witness *witness) {
    if (verdict->repair == REPAIR_SEMAPHORE)
        return "repaired by a semaphore: the last block to finish reading does the store";
    if (verdict->repair == REPAIR_SPLIT)
        return "repaired by a split: the value goes to a temporary, and a last kernel copies it";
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
    text_printf(text, "\nnote: %s", describe_remedy(cx, verdict, witness));
}

void plan_require_accepted(const Plan *plan) {
    int rejected = plan_first_rejected(plan);
    if (rejected == NO_UPDATE || plan->options.unguarded) return;
    const Verdict *verdict = &plan->verdicts[rejected];
    Witness witness = find_witness(plan, verdict);
    Text text = {.cx = plan->cx};
    explain_hazard(&text, plan, verdict, &witness);
    fail_with_text(&text, FW_ERR_HAZARD, &plan->graph->source, verdict->write.access->span);
}
