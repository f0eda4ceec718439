/* The `fusewire` command: finds the command, and turns its failure into a message and a status. */
#include "tools/cli/command.h"
#include "tools/cli/files.h"

#include <errno.h>
#include <string.h>

static const Command *const commands[] = {&run_command,   &check_command, &emit_command,
                                          &race_command,  &repro_command, &bench_command,
                                          &doctor_command};

typedef struct {
    Context cx;
    char **words;
    const char *path;
    ExitStatus status;
} Process;

static ExitStatus exit_status(fw_status status) {
    switch (status) {
    case FW_OK: return EXIT_FINE;
    case FW_ERR_HAZARD:
    case FW_ERR_INDEX:
    case FW_ERR_FINDING: return EXIT_FINDING;
    case FW_ERR_INVALID:
    case FW_ERR_ALIAS: return EXIT_BAD_INPUT;
    case FW_ERR_NO_MEMORY:
    case FW_ERR_UNAVAILABLE:
    case FW_ERR_DEVICE: return EXIT_MISSING;
    case FW_ERR_INTERNAL: break;
    }
    return EXIT_INTERNAL;
}

static void print_usage(FILE *stream) {
    fputs("usage: fusewire COMMAND [FILE] [FLAG]...\n\n", stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-8s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nFILE is a .fw file, or - for standard input. `fusewire COMMAND --help` lists its\n"
          "flags, and `fusewire --version` prints the version.\n"
          "Exit status: 0 fine, 1 a finding, 2 bad input, 3 something is missing from the\n"
          "machine, 4 an internal error.\n",
          stream);
}

static const Command *find_command(Context *cx, const char *name) {
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(commands[i]->name, name) == 0) return commands[i];
    fail(cx, FW_ERR_INVALID,
         *name == '-' ? "expected a command before %s; see `fusewire --help`"
                      : "unknown command '%s'; see `fusewire --help`",
         name);
}

static void dispatch(void *argument) {
    Process *process = argument;
    Context *cx = &process->cx;
    const char *first = process->words[0];
    if (strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0) {
        print_usage(stdout);
        return;
    }
    if (strcmp(first, "--version") == 0) {
        puts("fusewire " FW_VERSION);
        return;
    }
    const Command *command = find_command(cx, first);
    Invocation invocation = flags_parse(cx, command, process->words + 1);
    process->path = invocation.path;
    if (flag_value(&invocation, FLAG_HELP)) {
        Text help = {.cx = cx};
        flags_print_help(&help, command);
        print_lines(stdout, text_string(&help));
        return;
    }
    process->status = command->run(cx, &invocation);
}

/* A message that points into the source keeps the form that editors know. */
static void print_failure(const char *message, const char *path) {
    const char *label = path ? file_label(path) : "";
    size_t length = strlen(label);
    bool located = length > 0 && strncmp(message, label, length) == 0 && message[length] == ':';
    fprintf(stderr, "%s%s\n", located ? "" : "fusewire: ", message);
}

int main(int count, char **words) {
    if (count < 2) {
        print_usage(stderr);
        return EXIT_BAD_INPUT;
    }
    Process process = {.words = words + 1};
    fw_error error;
    fw_status status = context_protect(&process.cx, &error, dispatch, &process);
    context_release(&process.cx);
    int unwritten = fflush(stdout) != 0 ? errno : 0;
    if (status != FW_OK) print_failure(error.message, process.path);
    if (ferror(stdout)) {
        fprintf(stderr, "fusewire: cannot write to standard output%s%s\n", unwritten ? ": " : "",
                unwritten ? strerror(unwritten) : "");
        if (status == FW_OK) status = FW_ERR_UNAVAILABLE;
    }
    return (int)(status == FW_OK ? process.status : exit_status(status));
}
