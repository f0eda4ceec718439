#include "tools/cli/flags.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name, *value;
    bool repeats;
    const char *help;
} FlagInfo;

#define AS_FLAG_INFO(id, ...) {__VA_ARGS__},
static const FlagInfo flag_info[] = {FLAGS(AS_FLAG_INFO)};
_Static_assert(COUNT_OF(flag_info) == FLAG_COUNT, "FLAG_COUNT follows the last row");

static bool allows(const Command *command, Flag flag) {
    FlagSet allowed = command->flags | ALLOW(HELP);
    if (command->takes_file)
        allowed |= ALLOW(SIZE) | ALLOW(ARCH) | ALLOW(TMEM) | ALLOW(ON_HAZARD) | ALLOW(REPAIR) |
                   ALLOW(REDUCTION);
    return (allowed >> flag) & 1;
}

static Flag find_flag(Context *cx, const Command *command, const char *name) {
    if (strcmp(name, "-h") == 0) return FLAG_HELP;
    for (Flag flag = 0; flag < (Flag)FLAG_COUNT; flag++) {
        if (strcmp(flag_info[flag].name, name) != 0) continue;
        if (allows(command, flag)) return flag;
        fail(cx, FW_ERR_INVALID, "%s does not take %s; see `fusewire %s --help`", command->name,
             name, command->name);
    }
    fail(cx, FW_ERR_INVALID, "unknown flag %s; see `fusewire %s --help`", name, command->name);
}

/* Gives the last word that it used. */
static char *const *take_flag(Context *cx, Invocation *invocation, char *const *word) {
    size_t length = strcspn(*word, "=");
    Flag flag = find_flag(cx, invocation->command, context_string(cx, *word, length));
    const FlagInfo *info = &flag_info[flag];
    const char *value = "";
    if ((*word)[length] == '=') {
        if (!info->value) fail(cx, FW_ERR_INVALID, "%s takes no value", info->name);
        value = *word + length + 1;
    } else if (info->value && word[1] && strncmp(word[1], "--", 2) != 0) {
        value = *++word;
    }
    if (info->value && !*value)
        fail(cx, FW_ERR_INVALID, "%s needs a value: %s %s", info->name, info->name, info->value);
    if (info->value && !info->repeats && flag_value(invocation, flag))
        fail(cx, FW_ERR_INVALID, "%s is given twice", info->name);
    VEC_PUSH(cx, invocation->values[flag], value);
    return word;
}

Invocation flags_parse(Context *cx, const Command *command, char *const *words) {
    Invocation invocation = {.command = command};
    bool only_files = false;
    for (char *const *word = words; *word; word++) {
        if (!only_files && strcmp(*word, "--") == 0)
            only_files = true;
        else if (!only_files && (*word)[0] == '-' && (*word)[1] != '\0')
            word = take_flag(cx, &invocation, word);
        else if (!command->takes_file)
            fail(cx, FW_ERR_INVALID, "%s takes no file, but got '%s'", command->name, *word);
        else if (invocation.path)
            fail(cx, FW_ERR_INVALID, "%s takes one file, but got '%s' and '%s'", command->name,
                 invocation.path, *word);
        else
            invocation.path = *word;
    }
    if (command->takes_file && !invocation.path && !flag_value(&invocation, FLAG_HELP))
        fail(cx, FW_ERR_INVALID, "%s needs a .fw file, or - for standard input", command->name);
    return invocation;
}

void flags_print_help(Text *text, const Command *command) {
    text_printf(text, "usage: fusewire %s%s\n\n%s.\n\n", command->name,
                command->takes_file ? " FILE [FLAG]..." : " [FLAG]...", command->summary);
    for (Flag flag = 0; flag < (Flag)FLAG_COUNT; flag++) {
        const FlagInfo *info = &flag_info[flag];
        if (!allows(command, flag)) continue;
        text_printf(text, "  %-20s %s%s\n",
                    context_format(text->cx, "%s %s", info->name, info->value ? info->value : ""),
                    info->help, info->repeats ? " (repeatable)" : "");
    }
}

int flag_choice(Context *cx, const Invocation *invocation, Flag flag, const char *const *choices) {
    const char *value = flag_value(invocation, flag);
    if (!value) return 0;
    Text list = {.cx = cx};
    for (int i = 0; choices[i]; i++) {
        if (strcmp(choices[i], value) == 0) return i;
        text_printf(&list, "%s%s", i == 0 ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
    }
    fail(cx, FW_ERR_INVALID, "%s takes %s, not '%s'", flag_info[flag].name, text_string(&list),
         value);
}

uint64_t flag_number(Context *cx, Flag flag, const char *digits, uint64_t lowest,
                     uint64_t highest) {
    char *end;
    errno = 0;
    uint64_t number = strtoull(digits, &end, 10);
    if (!isdigit((unsigned char)*digits) || *end || errno || number < lowest || number > highest)
        fail(cx, FW_ERR_INVALID,
             "%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'",
             flag_info[flag].name, lowest, highest, digits);
    return number;
}

Assignment flag_assignment(Context *cx, const Invocation *invocation, Flag flag,
                           uint32_t position) {
    const FlagInfo *info = &flag_info[flag];
    const char *const *values = invocation->values[flag].items, *text = values[position];
    size_t length = strcspn(text, "=");
    if (length == 0 || !text[length] || !text[length + 1])
        fail(cx, FW_ERR_INVALID, "%s takes %s, not '%s'", info->name, info->value, text);
    Assignment assignment = {context_string(cx, text, length), text + length + 1};
    for (uint32_t earlier = 0; earlier < position; earlier++)
        if (strncmp(values[earlier], text, length + 1) == 0)
            fail(cx, FW_ERR_INVALID, "%s gives %s twice", info->name, assignment.name);
    return assignment;
}
