/* A plan as a Graphviz drawing. */
#include "passes/passes.h"

/* Steps are named by their nest's number, since a node may be computed in several. */
static void draw_nest(Text *nodes, Text *edges, const LoopNest *nest, uint32_t number) {
    FOR_EACH (entry, nest->steps) {
        const Step *step = *entry;
        text_printf(nodes, "    s%u_%u [label=\"%s\"];\n", number, step->id, step_name(step));
        if (step->kind == STEP_READ)
            text_printf(edges, "  b%u -> s%u_%u;\n", step->access->buffer->id, number, step->id);
        for (int i = 0; i < MAX_ARITY; i++)
            if (step->args[i])
                text_printf(edges, "  s%u_%u -> s%u_%u;\n", number, step->args[i]->id, number,
                            step->id);
    }
    FOR_EACH (store, nest->stores) {
        if (nest->kind == NEST_EXTERNAL) {
            text_printf(nodes, "    w%u [label=\"%s\"];\n", number, node_label(store->value));
            text_printf(edges, "  w%u -> b%u;\n", number, store->access.buffer->id);
            continue;
        }
        const char *label = nest_reduction(nest)         ? op_name(nest_reduction(nest)->op)
                            : store->grain == PER_COLUMN ? op_name(store->value->op)
                            : store->destination         ? "update"
                                                         : "";
        text_printf(edges, "  s%u_%u -> b%u [label=\"%s\"];\n", number, store->step->id,
                    store->access.buffer->id, label);
    }
}

/* A hazard joins the buffers that are read to the one that is written. */
static void draw_hazard(Text *text, const Plan *plan, uint32_t number) {
    const Verdict hazard = hazard_of(plan, &plan->verdicts[number]), *verdict = &hazard;
    const Source *source = &plan->graph->source;
    if (verdict->racing.count == 0) return;
    bool repaired = verdict->repair != REPAIR_NONE;
    const char *color = repaired ? "darkgreen" : "red";
    text_printf(text, "  h%u [shape=octagon, color=%s, label=\"hazard: %s%s\"];\n", number, color,
                repaired ? "repaired by " : "",
                repaired ? repair_name(verdict->repair) : "rejected");
    FOR_EACH (read, verdict->racing) {
        text_printf(text,
                    "  b%u -> h%u [style=dashed, color=%s, label=\"kernel %u reads, line %d\"];\n",
                    read->access->buffer->id, number, color, read->kernel,
                    source_position(source, read->access->span).line);
    }
    const Site *write = &verdict->write;
    text_printf(text,
                "  h%u -> b%u [style=dashed, color=%s, label=\"kernel %u writes, line %d\"];\n",
                number, write->access->buffer->id, color, write->kernel,
                source_position(source, write->access->span).line);
}

void plan_print_dot(Text *text, const Plan *plan) {
    Text edges = {.cx = text->cx};
    text_printf(text, "digraph \"%s\" {\n", plan->graph->name);
    FOR_EACH (buffer, plan->buffers) {
        if ((*buffer)->kind == BUFFER_DROPPED) continue;
        text_printf(text, "  b%u [shape=box, label=\"%s: %s\"];\n", (*buffer)->id, (*buffer)->name,
                    type_string(text->cx, (*buffer)->dtype, &(*buffer)->shape));
    }
    for (uint32_t i = 0, nests = 0; i < plan->kernels.count; i++) {
        text_printf(text, "  subgraph cluster_%u {\n    label=\"kernel %u\";\n", i, i);
        const Sites sites = kernel_sites(text->cx, plan->kernels.items[i]);
        FOR_EACH (site, sites) draw_nest(text, &edges, site->nest, nests++);
        text_add(text, "  }\n");
    }
    for (uint32_t i = 0; i < plan->graph->updates.count; i++) draw_hazard(&edges, plan, i);
    text_printf(text, "%s}\n", text_string(&edges));
}
