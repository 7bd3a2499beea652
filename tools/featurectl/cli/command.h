/*
 * The command line. Each verb and each option is declared once, in grammar.c, and parsing, help
 * and suggestions all derive from those two tables.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "tools/featurectl/base/path_list.h"

enum option_id {
    OPTION_NAME,
    OPTION_INCLUDE,
    OPTION_EXCLUDE,
    OPTION_FROM_LIST,
    OPTION_PIN,
    OPTION_TTL,
    OPTION_SHARD,
    OPTION_SHARD_BY,
    OPTION_RATE,
    OPTION_TO,
    OPTION_NO_WAIT,
    OPTION_DRY_RUN,
    OPTION_ALL,
    OPTION_FORCE,
    OPTION_DISK,
    OPTION_WATCH,
    OPTION_RANKS,
    OPTION_RUN_DATA,
    OPTION_RUN_PIN,
    OPTION_RUN_CHECK,
    OPTION_RUN_ANY_READER,
    OPTION_SOCKET,
    OPTION_JSON,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_COUNT,
};

#define TAKES(option) (1U << OPTION_##option)
#define COMMON_OPTIONS (TAKES(SOCKET) | TAKES(JSON) | TAKES(HELP) | TAKES(VERSION))

struct option_spec {
    const char *name;
    const char *value; /* what help calls its value, or NULL if it takes none */
    enum { ONCE, REPEATS } times;
    const char *help;
};

struct command {
    const struct verb *verb; /* NULL if only options were given */
    struct string_list operands;
    struct string_list options[OPTION_COUNT]; /* one item each time it was given */
};

enum operand_count {
    OPERANDS_NONE,
    OPERANDS_ONE,
    OPERANDS_OPTIONAL, /* one, or none */
    OPERANDS_SOME,     /* at least one, unless --all or --from-list is given */
    OPERANDS_ANY,
    OPERANDS_COMMAND, /* at least one; all that follows the first belongs to the command */
};

struct verb {
    const char *name;
    int (*run)(const struct command *command); /* returns an exit status */
    enum operand_count count;
    uint32_t options;
    const char *operands;
    const char *summary;
    const char *details;
    const char *example;
    const char *known_as; /* synonyms for "did you mean", between spaces: " rm drop " */
};

extern const struct option_spec grammar_options[OPTION_COUNT];
extern const struct verb grammar_verbs[]; /* the last has no name */

/* Prints any mistake, and returns an exit status. Call command_clear() even after a failure. */
int command_parse(struct command *command, int argc, char **argv);
void command_clear(struct command *command);

/* An option's value, "" if it takes none, or NULL if it was not given. */
const char *command_option(const struct command *command, enum option_id option);

/* Prints the mistake and how to get help. Returns EXIT_USAGE. */
__attribute__((format(printf, 2, 3))) int command_misuse(const struct command *command,
                                                         const char *format, ...);
