/* Keeps the findings of a launch, and turns them into a report that outlives it. */
#include "sim/machine.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* An address further than this from every region is not named after one. */
enum { NEAR_BYTES = 1 << 30, MAX_QUOTE = 160 };

void sim_note_finding(Machine *m, Finding finding) {
    bool stops =
        (finding.kind >= FW_SIM_DEADLOCK && finding.kind <= FW_SIM_STEP_LIMIT) ||
        finding.kind == FW_SIM_INVALID_MBARRIER ||
        (finding.kind >= FW_SIM_DIVERGENT_WARP && finding.kind <= FW_SIM_INVALID_DESCRIPTOR);
    if (m->stopped) return;
    m->stopped = stops;
    uintptr_t first = (uintptr_t)finding.sites[0].in->text;
    uintptr_t second = finding.sites[1].in ? (uintptr_t)finding.sites[1].in->text : 0;
    if (finding.blame == BLAME_FIRST) second = 0;
    if (finding.blame == BLAME_SECOND) first = 0;
    uintptr_t key[] = {finding.kind, finding.blame, first < second ? first : second,
                       first < second ? second : first};
    uint32_t unused;
    if (table_find(&m->finding_keys, key, sizeof key, &unused)) return;
    /* Whatever stopped the launch is always kept. */
    if (m->findings.count >= m->options.finding_limit) {
        m->truncated = true;
        if (!stops) return;
        m->findings.count--;
    }
    table_set(&m->cx, &m->finding_keys, key, sizeof key, 0);
    VEC_PUSH(&m->cx, m->findings, finding);
}

void sim_note_problem(Machine *m, fw_sim_kind kind, Site site, const char *problem) {
    Finding finding = {kind, .problem = problem};
    finding.sites[0] = site;
    sim_note_finding(m, finding);
}

void sim_note_access(Machine *m, fw_sim_kind kind, const MemoryAccess *access,
                     const char *problem) {
    Finding finding = {kind, .address = access->address, access->bytes, problem,
                       access->owner->serial};
    finding.sites[0] = site_of(access->warp, access->lane, access->in);
    sim_note_finding(m, finding);
}

typedef struct {
    fw_sim_report public; /* first, so that either pointer gives the other */
    Context cx;
    const Machine *m; /* only while the report is being made */
} SimReport;

/* With each run of blanks as one space. */
static void add_squeezed(Text *text, const char *bytes, size_t length) {
    bool begun = false, gap = false;
    for (size_t i = 0; i < length && i < MAX_QUOTE; i++) {
        if (strchr(" \t\r\n", bytes[i])) {
            gap = begun;
            continue;
        }
        if (gap) text_add(text, " ");
        text_append(text, &bytes[i], 1);
        begun = true;
        gap = false;
    }
    if (length > MAX_QUOTE) text_add(text, "...");
}

static const char *action_of(const Instruction *in) {
    if (in->opcode == PTX_MBARRIER)
        return writes_memory(in) ? "write" : is_mbarrier_wait(in) ? "wait" : "atomic";
    if (in->opcode == PTX_TMEM_LOAD) return "read";
    if (in->opcode == PTX_TMEM_STORE) return "write";
    return in->opcode == PTX_LOAD      ? "read"
           : in->opcode == PTX_STORE   ? "write"
           : in->opcode == PTX_ATOMIC  ? "atomic"
           : in->opcode >= PTX_BARRIER ? "wait"
                                       : "run";
}

/* The text that the instruction's lines count in; NULL if the module was not given it. */
static const char *source_of(const Machine *m, const Instruction *in) {
    return in->place.file == m->kernel->file ? m->module->source : NULL;
}

/* NVRTC puts the working directory before the name of a text that was never a file there. */
static const char *file_of(const Machine *m, const Instruction *in) {
    FOR_EACH (file, m->module->files) {
        if (file->number != in->place.file) continue;
        const char *slash = strrchr(file->name, '/');
        return slash && source_of(m, in) ? slash + 1 : file->name;
    }
    return NULL;
}

static const fw_sim_site *make_site(SimReport *report, Site site) {
    const Machine *m = report->m;
    const Instruction *in = site.in;
    Text instruction = {.cx = &report->cx};
    add_squeezed(&instruction, in->text, in->text_length);
    fw_sim_site *made = NEW(&report->cx, fw_sim_site);
    *made = (fw_sim_site){.action = action_of(in),
                          .instruction = text_string(&instruction),
                          .line = in->place.line,
                          .call_line = in->place.call_line,
                          .ptx_line = in->ptx_line};
    sim_block_coordinates(m, site.block, made->block);
    sim_thread_coordinates(m, site.thread, made->thread);
    const char *file = file_of(m, in);
    if (file) made->file = context_string(&report->cx, file, strlen(file));
    return made;
}

static void add_coordinates(Text *text, const uint32_t at[3], const uint32_t extents[3]) {
    if (extents[1] == 1 && extents[2] == 1)
        text_printf(text, "%" PRIu32, at[0]);
    else
        text_printf(text, "(%" PRIu32 ", %" PRIu32 ", %" PRIu32 ")", at[0], at[1], at[2]);
}

static void add_source_line(Text *text, const char *source, const char *file, int32_t line) {
    text_printf(text, "%s:%" PRId32, file, line);
    for (; source && line > 1; line--) {
        source = strchr(source, '\n');
        if (source) source++;
    }
    if (!source) return;
    text_add(text, ": ");
    add_squeezed(text, source, strcspn(source, "\n"));
}

static void add_site(Text *text, const Machine *m, const fw_sim_site *site, const char *source) {
    text_printf(text, "\n  %s by block ", site->action);
    add_coordinates(text, site->block, m->launch.grid);
    text_add(text, ", thread ");
    add_coordinates(text, site->thread, m->launch.block);
    if (site->file && site->line > 0) {
        text_add(text, "\n    ");
        add_source_line(text, source, site->file, site->line);
    }
    if (site->file && site->call_line > 0 && site->call_line != site->line) {
        text_add(text, "\n    called from ");
        add_source_line(text, source, site->file, site->call_line);
    }
    text_printf(text, "\n    PTX line %" PRId32 ": %s", site->ptx_line, site->instruction);
}

/* The first region that holds the address, or else the nearest; NULL if none is near. */
static const Region *nearest_region(const Machine *m, uint64_t address) {
    const Region *nearest = NULL;
    uint64_t least = NEAR_BYTES;
    for (const Region *at = m->regions.items; at < m->regions.items + m->regions.count; at++) {
        if (region_holds(at, address, 1)) return at;
        uint64_t distance = address < at->low     ? at->low - address
                            : address >= at->high ? address - at->high
                                                  : 0;
        if (distance >= least) continue;
        least = distance;
        nearest = at;
    }
    return nearest;
}

/* In bytes. Taking the wider of two accesses names one element whichever ran first. */
static unsigned widest_scalar(const Finding *finding) {
    unsigned first = ptx_bits(finding->sites[0].in->type);
    unsigned second = finding->sites[1].in ? ptx_bits(finding->sites[1].in->type) : 0;
    return (first > second ? first : second) / 8;
}

/* Names the place in memory, as the finding's fields and in `text`. */
static void add_element(SimReport *report, const Finding *finding, fw_sim_finding *made,
                        Text *text) {
    static const char *const spaces[] = {"", "global", "shared", "local", "const", "param"};
    const Machine *m = report->m;
    uint64_t address = finding->address;
    unsigned scalar_bytes = widest_scalar(finding);
    made->space = spaces[space_of(address)];
    bool in_other_block = space_of(address) == SPACE_SHARED && rank_tag(address) > 0 &&
                          rank_tag(address) <= MAX_CLUSTER_BLOCKS + 1;
    const Region *region = in_other_block ? NULL : nearest_region(m, address);
    if (!region) {
        text_printf(text, "the %s address 0x%" PRIx64, made->space,
                    address - generic_base(space_of(address)));
        return;
    }
    /* Of a vector that is partly in bounds, name the first byte that is not. */
    while (finding->kind == FW_SIM_OUT_OF_BOUNDS && region_holds(region, address, 1) &&
           address + 1 < finding->address + finding->bytes)
        address++;
    /* A misaligned scalar is no element, so it is named by its distance in bytes. */
    if (finding->kind == FW_SIM_MISALIGNED && address & (scalar_bytes - 1)) scalar_bytes = 0;
    Text element = {.cx = &report->cx};
    region_name_element(region, address, scalar_bytes, &element);
    made->argument = context_string(&report->cx, region->name, strlen(region->name));
    made->element = text_string(&element);
    made->offset = (int64_t)(address - region->origin);
    text_add(text, made->element);
    for (const Region *at = region + 1; at < m->regions.items + m->regions.count; at++) {
        if (!region_holds(at, address, 1) || strcmp(at->name, region->name) == 0) continue;
        text_add(text, ", which is also ");
        region_name_element(at, address, scalar_bytes, text);
    }
    if (space_of(address) != SPACE_GLOBAL) text_printf(text, " in %s memory", made->space);
    if (space_of(address) != SPACE_SHARED || m->cluster_size == 1 || rank_tag(address)) return;
    uint32_t owner[3];
    sim_block_coordinates(m, finding->owner, owner);
    text_add(text, " of block ");
    add_coordinates(text, owner, m->launch.grid);
}

static const fw_sim_finding *make_finding(SimReport *report, const Finding *finding) {
    static const struct {
        const char *name, *opening;
    } kinds[] = {
        [FW_SIM_RACE] = {"race", "nothing orders these accesses to"},
        [FW_SIM_OUT_OF_BOUNDS] = {"out-of-bounds", "no region holds"},
        [FW_SIM_MISALIGNED] = {"misaligned", "the access is not aligned to its size at"},
        [FW_SIM_UNWRITTEN_READ] = {"unwritten-read", "nothing has written"},
        [FW_SIM_NONCOHERENT_LOAD] = {"noncoherent-load", "the launch writes, and loads with .nc,"},
        [FW_SIM_READ_ONLY_WRITE] = {"read-only-write", "a kernel may only read"},
        [FW_SIM_DIVERGENT_BARRIER] = {"divergent-barrier", NULL},
        [FW_SIM_DEADLOCK] = {"deadlock", NULL},
        [FW_SIM_TRAP] = {"trap", NULL},
        [FW_SIM_STEP_LIMIT] = {"step-limit", NULL},
        [FW_SIM_ABSENT_BLOCK] = {"absent-block", NULL},
        [FW_SIM_INVALID_MBARRIER] = {"invalid-mbarrier", NULL},
        [FW_SIM_MISSING_PROXY_FENCE] =
            {"missing-proxy-fence",
             "the first thread has no fence.proxy.async between these accesses to"},
        [FW_SIM_MISSING_WGMMA_FENCE] = {"missing-wgmma-fence", NULL},
        [FW_SIM_REGISTER_IN_FLIGHT] = {"register-in-flight", NULL},
        [FW_SIM_DIVERGENT_WARP] = {"divergent-warp", NULL},
        [FW_SIM_INVALID_TENSOR_MAP] = {"invalid-tensor-map", NULL},
        [FW_SIM_INVALID_OPERAND] = {"invalid-operand", NULL},
        [FW_SIM_INVALID_ALLOCATION] = {"invalid-allocation", NULL},
        [FW_SIM_INVALID_DESCRIPTOR] = {"invalid-descriptor", NULL},
        [FW_SIM_TMEM_LEAK] = {"tmem-leak", NULL},
        [FW_SIM_TMEM_WRONG_LANES] = {"tmem-wrong-lanes", NULL},
        [FW_SIM_TMEM_OUT_OF_BOUNDS] = {"tmem-out-of-bounds", NULL},
        [FW_SIM_TMEM_UNWRITTEN_READ] = {"tmem-unwritten-read", NULL},
        [FW_SIM_TMEM_RACE] = {"tmem-race", NULL},
        [FW_SIM_MISSING_TCGEN05_FENCE] = {"missing-tcgen05-fence", NULL},
    };
    const Machine *m = report->m;
    fw_sim_finding *made = NEW(&report->cx, fw_sim_finding);
    made->kind = finding->kind;
    made->kind_name = kinds[finding->kind].name;
    Text text = {.cx = &report->cx};
    text_printf(&text, "%s in %s: ", made->kind_name, m->kernel->name);
    text_add(&text, finding->problem ? finding->problem : kinds[finding->kind].opening);
    if (finding->bytes > 0) {
        text_add(&text, " ");
        add_element(report, finding, made, &text);
    }
    for (const Site *site = finding->sites; site < finding->sites + 2 && site->in; site++) {
        const fw_sim_site *described = make_site(report, *site);
        made->sites[made->site_count++] = described;
        add_site(&text, m, described, source_of(m, site->in));
    }
    made->text = text_string(&text);
    return made;
}

static void fill_report(void *argument) {
    SimReport *report = argument;
    const Machine *m = report->m;
    const fw_sim_finding **findings =
        NEW_ARRAY(&report->cx, const fw_sim_finding *, m->findings.count);
    Text text = {.cx = &report->cx};
    for (uint32_t i = 0; i < m->findings.count; i++) {
        findings[i] = make_finding(report, &m->findings.items[i]);
        text_printf(&text, "%s%s", i > 0 ? "\n" : "", findings[i]->text);
    }
    if (m->truncated) text_add(&text, "\nThere are more findings than the limit allows.");
    report->public = (fw_sim_report){.finding_count = m->findings.count,
                                     .findings = findings,
                                     .text = text_string(&text),
                                     .steps = m->steps,
                                     .completed = !m->stopped,
                                     .truncated = m->truncated};
}

fw_status sim_make_report(const Machine *m, fw_sim_report **report, fw_error *error) {
    SimReport *made = calloc(1, sizeof *made);
    if (!made) return OUT_OF_MEMORY(error);
    made->m = m;
    fw_status status = context_protect(&made->cx, error, fill_report, made);
    if (status == FW_OK)
        *report = &made->public;
    else
        fw_sim_report_destroy(&made->public);
    return status;
}

void fw_sim_report_destroy(fw_sim_report *report) {
    if (!report) return;
    context_release(&((SimReport *)report)->cx);
    free(report);
}
