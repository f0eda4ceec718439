/* The command line: `fusewire COMMAND [FILE] [FLAG]...`, with flags on either side of the file. */
#ifndef FW_TOOLS_CLI_FLAGS_H
#define FW_TOOLS_CLI_FLAGS_H

#include "support/text.h"

#define FLAGS(X) /* id, text, its value or NULL, whether it may repeat, help */                   \
    X(DEVICE, "--device", "NAME", false, "auto (the default), cuda, cpu, sim or reference")       \
    X(IN, "--in", "NAME=F.npy", true, "an input; one of rank 0 may be a literal, as in lr=0.01")  \
    X(OUT_DIR, "--out-dir", "DIR", false, "write NAME.npy for each result and updated input")     \
    X(CHECK, "--check", NULL, false, "compare with the reference evaluator")                      \
    X(REPEAT, "--repeat", "K", false, "run K times, and compare the runs bit for bit")            \
    X(JSON, "--json", NULL, false, "print JSON")                                                  \
    X(STAGE, "--stage", "NAME", false, "graph, segments, schedule, kernel, cuda, ptx, llvm, dot") \
    X(AFTER, "--after", "PASS", false,                                                            \
      "the plan as that pass leaves it; any other name lists them")                               \
    X(NO_HOIST, "--no-hoist", NULL, false, "leave loop-invariant work where the graph put it")    \
    X(FORMAT, "--format", "NAME", false, "fw (the default), cu or py")                            \
    X(REDUCE, "--reduce", NULL, false, "first shrink the fusion, while its finding stays")        \
    X(UNGUARDED, "--unguarded", NULL, false, "leave the repairs out, to show a hazard")           \
    X(STEP_LIMIT, "--step-limit", "K", false, "stop a simulated kernel after K instructions")     \
    X(SIMULATE, "--simulate", "OP", false,                                                        \
      "only check a tensor-memory op, or all, in the simulator")                                  \
    X(SEED, "--seed", "K", false, "seed the random inputs, and the simulator's shuffles")         \
    X(SIZE, "--size", "N=K", true, "set a named size")                                            \
    X(ARCH, "--arch", "NAME", false, "like sm_90a, which is the default without a GPU")           \
    X(TMEM, "--tmem", "CHOICE", false, "auto, on or off: attention in sm_100a's tensor memory")   \
    X(ON_HAZARD, "--on-hazard", "POLICY", false, "repair (the default) or reject")                \
    X(REPAIR, "--repair", "NAME", false, "force one repair, such as split")                       \
    X(REDUCTION, "--reduction", "REMEDY", false, "force split or cooperative after a reduction")  \
    X(HELP, "--help", NULL, false, "print this")

#define AS_FLAG(id, ...) FLAG_##id,
typedef enum { FLAGS(AS_FLAG) } Flag;
enum { FLAG_COUNT = FLAG_HELP + 1 };

typedef uint32_t FlagSet;
#define ALLOW(id) ((FlagSet)1 << FLAG_##id)

typedef struct Invocation Invocation;

typedef enum {
    EXIT_FINE = 0,
    EXIT_FINDING = 1,
    EXIT_BAD_INPUT = 2,
    EXIT_MISSING = 3, /* from the machine */
    EXIT_INTERNAL = 4
} ExitStatus;

typedef struct {
    const char *name, *summary;
    bool takes_file; /* and with it --size, --arch, --tmem, --on-hazard, --repair and --reduction */
    FlagSet flags;
    /* Prints its answer. A failure unwinds, and its status decides the exit status. */
    ExitStatus (*run)(Context *cx, const Invocation *invocation);
} Command;

struct Invocation {
    const Command *command;
    const char *path;
    VEC(const char *) values[FLAG_COUNT]; /* a flag that takes no value has "" */
};

/* `words` follow the command's name, and end with NULL. All of these unwind with FW_ERR_INVALID,
 * naming the flag. */
Invocation flags_parse(Context *cx, const Command *command, char *const *words);
void flags_print_help(Text *text, const Command *command);

/* NULL if it was not given. */
static inline const char *flag_value(const Invocation *invocation, Flag flag) {
    return invocation->values[flag].count ? invocation->values[flag].items[0] : NULL;
}

/* The position of the flag's value in `choices`, which ends with NULL; 0 if it was not given. */
int flag_choice(Context *cx, const Invocation *invocation, Flag flag, const char *const *choices);
/* `digits` is the flag's value, or part of it. */
uint64_t flag_number(Context *cx, Flag flag, const char *digits, uint64_t lowest, uint64_t highest);

typedef struct {
    const char *name, *value;
} Assignment;

/* Splits value `position` of a flag at its first "=", and refuses a name that came before. */
Assignment flag_assignment(Context *cx, const Invocation *invocation, Flag flag, uint32_t position);

#endif
