/* Prints a hash of all that the compiler makes of each fusion: of the files that it is given, and
 * of FUSEWIRE_SEEDS random ones. A change that should generate the same code must print the same.
 */
#include "fusewire.h"
#include "support/table.h"
#include "tests/judges/generator/generator.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_SEEDS = 2000 };

static uint64_t hash_text(uint64_t hash, const char *text) {
    for (; *text; text++) hash = hash_word(hash + (unsigned char)*text);
    return hash;
}

static uint64_t hash_stage(const fw_graph *graph, const fw_options *options, const char *stage) {
    fw_error error;
    char *text;
    if (fw_emit(graph, options, NULL, stage, 0, &text, &error) != FW_OK)
        return hash_text(0, error.message);
    uint64_t hash = hash_text(0, text);
    fw_text_free(text);
    return hash;
}

/* Gives whether any update needs a repair. */
static bool print_target(const char *name, const fw_graph *graph, const fw_options *options) {
    fw_error error;
    fw_report *report;
    bool checked = fw_check(graph, options, NULL, &report, &error) == FW_OK, repaired = false;
    printf("%s %s %s: check %016" PRIx64, name, options->arch ? options->arch : "cpu",
           options->repair ? options->repair : "cheapest",
           hash_text(0, checked ? report->json : error.message));
    const char *stages[] = {"schedule", options->arch ? "cuda" : "llvm"};
    for (size_t i = 0; checked && i < COUNT_OF(stages); i++)
        printf(", %s %016" PRIx64, stages[i], hash_stage(graph, options, stages[i]));
    printf("\n");
    for (size_t i = 0; checked && i < report->update_count; i++)
        repaired |= report->updates[i]->repair != NULL;
    fw_report_destroy(report);
    return repaired;
}

static void print_fusion(const char *name, const char *text, size_t length) {
    static const char *const archs[] = {"sm_80", "sm_90a", "sm_100a", NULL};
    static const char *const repairs[] = {"barrier", "pair",      "semaphore",
                                          "halo",    "grid_sync", "split"};
    fw_error error;
    fw_graph *graph;
    if (fw_graph_parse(text, length, name, &graph, &error) != FW_OK) {
        printf("%s\n", error.message);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(archs); i++) {
        fw_options options = {sizeof options, .arch = archs[i], .tmem = "on",
                              .backend = archs[i] ? FW_BACKEND_CUDA : FW_BACKEND_CPU};
        bool repaired = print_target(name, graph, &options);
        for (size_t j = 0; repaired && j < COUNT_OF(repairs); j++) {
            options.repair = repairs[j];
            print_target(name, graph, &options);
        }
    }
    fw_graph_destroy(graph);
}

static void print_seed(Context *cx, void *argument) {
    uint64_t seed = *(uint64_t *)argument, kind = seed % 5;
    bool large = kind % 2;
    const char *text = kind == 4 ? generate_folds(cx, seed, 1 << 22)
                                 : generate(cx, seed, large ? 1 << 21 : 1 << 12, large, kind >= 2)
                                       .texts[seed / 5 % CALL_COUNT];
    print_fusion(context_format(cx, "seed_%" PRIu64, seed), text, strlen(text));
}

static void print_seeds(void *cx) {
    const char *given = getenv("FUSEWIRE_SEEDS");
    uint64_t count = given ? strtoull(given, NULL, 10) : USUAL_SEEDS;
    for (uint64_t seed = 0; seed < count; seed++) print_seed(cx, &seed);
}

/* A file may hold many fusions, as tests/compat/accepted.txt does. */
static bool print_file(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) return false;
    char *text = NULL;
    size_t capacity = 0;
    bool has_text = getdelim(&text, &capacity, '\0', file) > 0;
    for (const char *from = text, *to; has_text && *from; from = to) {
        const char *own = strstr(from, "fusion "), *next = own ? strstr(own, "}\nfusion ") : NULL;
        to = next ? next + 2 : from + strlen(from);
        print_fusion(path, from, (size_t)(to - from));
    }
    free(text);
    return fclose(file) == 0 && has_text;
}

int main(int count, char **arguments) {
    for (int i = 1; i < count; i++) {
        if (print_file(arguments[i])) continue;
        perror(arguments[i]);
        return EXIT_FAILURE;
    }
    Context cx = {0};
    fw_status status = context_protect(&cx, NULL, print_seeds, &cx);
    context_release(&cx);
    return status == FW_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
