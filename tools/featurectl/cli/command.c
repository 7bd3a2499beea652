#include "tools/featurectl/cli/command.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "daemon/common/alloc.h"
#include "proto/error.h"
#include "tools/featurectl/base/output.h"
#include "tools/featurectl/cli/help.h"

enum {
    GETOPT_OPERAND = 1,
    GETOPT_FIRST_OPTION = 256, /* past every character */
};

const char *command_option(const struct command *command, enum option_id option)
{
    return command->options[option].count ? command->options[option].items[0] : NULL;
}

int command_misuse(const struct command *command, const char *format, ...)
{
    char text[ERROR_TEXT_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    output_fail(EXIT_USAGE, "%s", text);
    fprintf(stderr, "See 'featurectl %s%s--help'.\n", command->verb ? command->verb->name : "",
            command->verb ? " " : "");
    return EXIT_USAGE;
}

static int take_option(struct command *command, enum option_id id, const char *value)
{
    const struct option_spec *spec = &grammar_options[id];

    if (spec->value && !*value)
        return command_misuse(command, "--%s needs a value: %s", spec->name, spec->value);
    if (spec->value && spec->times == ONCE && command_option(command, id))
        return command_misuse(command, "--%s is given twice", spec->name);
    string_list_add(&command->options[id], value);
    return EXIT_DONE;
}

static int refuse_option(const struct command *command, const char *typed, uint32_t allowed)
{
    if (optopt >= GETOPT_FIRST_OPTION)
        return command_misuse(command, "--%s takes no value",
                              grammar_options[optopt - GETOPT_FIRST_OPTION].name);
    if (optopt)
        return command_misuse(command, "unknown option -%c", optopt);

    const char *meant = help_nearest_option(typed + 2, allowed);
    if (meant)
        return command_misuse(command, "unknown option %s; did you mean --%s?", typed, meant);
    return command_misuse(command, "unknown option %s%s", typed,
                          command->verb ? "" : "; a verb's own options go after it");
}

/*
 * Parses options. With `mixed` it also accepts operands between them. Leaves `optind` at the first
 * argument that it did not parse.
 */
static int take_options(struct command *command, int argc, char **argv, bool mixed)
{
    uint32_t allowed = COMMON_OPTIONS | (command->verb ? command->verb->options : 0);
    struct option known[OPTION_COUNT + 1] = {0};
    int status = EXIT_DONE;
    int found;

    for (int id = 0, count = 0; id < OPTION_COUNT; id++)
        if (allowed & 1U << id)
            known[count++] =
                (struct option){grammar_options[id].name, grammar_options[id].value != NULL, NULL,
                                GETOPT_FIRST_OPTION + id};

    optind = 0;
    while (!status && (found = getopt_long(argc, argv, mixed ? "-:h" : "+:h", known, NULL)) != -1) {
        if (found == GETOPT_OPERAND)
            string_list_add(&command->operands, optarg);
        else if (found == 'h')
            status = take_option(command, OPTION_HELP, "");
        else if (found == ':')
            status = take_option(command, optopt - GETOPT_FIRST_OPTION, "");
        else if (found == '?')
            status = refuse_option(command, argv[optind - 1], allowed);
        else
            status = take_option(command, found - GETOPT_FIRST_OPTION, optarg ? optarg : "");
    }
    return status;
}

static int take_verb(struct command *command, const char *typed)
{
    for (const struct verb *verb = grammar_verbs; verb->name; verb++) {
        if (strcmp(verb->name, typed) == 0) {
            command->verb = verb;
            return EXIT_DONE;
        }
    }

    const char *meant = help_nearest_verb(typed);
    if (meant)
        return command_misuse(command, "unknown verb \"%s\"; did you mean \"%s\"?", typed, meant);
    return command_misuse(command, "unknown verb \"%s\"", typed);
}

static int check_operands(const struct command *command)
{
    const struct verb *verb = command->verb;
    const struct string_list *given = &command->operands;
    bool needed = verb->count == OPERANDS_ONE || verb->count == OPERANDS_SOME ||
                  verb->count == OPERANDS_COMMAND;
    bool single = verb->count == OPERANDS_ONE || verb->count == OPERANDS_OPTIONAL;

    if (needed && !given->count && !command_option(command, OPTION_ALL) &&
        !command_option(command, OPTION_FROM_LIST))
        return command_misuse(command, "%s needs %s", verb->name, verb->operands);
    if (verb->count == OPERANDS_NONE && given->count)
        return command_misuse(command, "%s takes no \"%s\"", verb->name, given->items[0]);
    if (single && given->count > 1)
        return command_misuse(command, "%s takes one path, not %zu", verb->name, given->count);

    /* An empty operand is often an unset shell variable. It must not mean the current directory. */
    for (size_t i = 0; verb->count != OPERANDS_COMMAND && i < given->count; i++)
        if (!*given->items[i])
            return command_misuse(command, "%s was given an empty path", verb->name);
    return EXIT_DONE;
}

static int parse(struct command *command, int argc, char **argv)
{
    if (take_options(command, argc, argv, false))
        return EXIT_USAGE;

    int at = optind;
    if (at < argc && strcmp(argv[at], "help") == 0) {
        take_option(command, OPTION_HELP, "");
        at++;
        if (at < argc && argv[at][0] == '-')
            return take_options(command, argc - at + 1, argv + at - 1, true);
    }
    if (at == argc)
        return EXIT_DONE;
    if (take_verb(command, argv[at]) ||
        take_options(command, argc - at, argv + at, command->verb->count != OPERANDS_COMMAND))
        return EXIT_USAGE;
    for (at += optind; at < argc; at++)
        string_list_add(&command->operands, argv[at]);

    if (command_option(command, OPTION_HELP) || command_option(command, OPTION_VERSION))
        return EXIT_DONE;
    return check_operands(command);
}

int command_parse(struct command *command, int argc, char **argv)
{
    int status = parse(command, argc, argv);

    if (command_option(command, OPTION_JSON))
        output_use_json();
    /*
     * The parser may have stopped at a mistake before it reached --json. The caller still expects
     * JSON.
     */
    for (int i = 1; status && i < argc && strcmp(argv[i], "--") != 0; i++)
        if (strcmp(argv[i], "--json") == 0)
            output_use_json();
    return status;
}

void command_clear(struct command *command)
{
    string_list_clear(&command->operands);
    for (int id = 0; id < OPTION_COUNT; id++)
        string_list_clear(&command->options[id]);
}
