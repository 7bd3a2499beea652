#include "tools/featurectl/cli/help.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "tools/featurectl/base/layout.h"
#include "tools/featurectl/base/output.h"

enum {
    HELP_INDENT = 23,
    LONGEST_NAME = 16,
};

/* Prints the options in `shown`, and returns their names. */
static json_t *show_options(uint32_t shown)
{
    json_t *names = json_array();

    output_gap();
    output_line("Options:");
    for (int id = 0; id < OPTION_COUNT; id++) {
        const struct option_spec *spec = &grammar_options[id];
        char label[LAYOUT_COLUMNS];

        if (!(shown & 1U << id))
            continue;
        snprintf(label, sizeof label, "  --%s %s", spec->name, spec->value ? spec->value : "");
        output_prose(label, HELP_INDENT, "%s%s", spec->help,
                     spec->times == REPEATS ? " Repeatable." : "");
        json_array_append_new(names, json_sprintf("--%s", spec->name));
    }
    output_gap();
    return names;
}

static json_t *show_verb(const struct verb *verb)
{
    output_line("Usage: featurectl %s [OPTIONS]%s%s", verb->name, *verb->operands ? " " : "",
                verb->operands);
    output_gap();
    output_prose("", 0, "%s. %s%s", verb->summary, verb->details,
                 strstr(verb->operands, "TARGET")
                     ? " A TARGET is a file, a directory, or the name of a dataset or a decoder."
                     : "");
    json_t *options = show_options(verb->options | (COMMON_OPTIONS & ~TAKES(VERSION)));
    output_line("Example:");
    output_line("  featurectl %s", verb->example);
    return json_pack("{ss ss so}", "verb", verb->name, "summary", verb->summary, "options",
                     options);
}

static json_t *show_program(void)
{
    json_t *names = json_array();

    output_line("Usage: featurectl [OPTIONS] VERB [ARGUMENTS]");
    output_gap();
    output_line("Controls this host's shared RAM cache of training features.");
    output_gap();
    output_line("Verbs:");
    for (const struct verb *verb = grammar_verbs; verb->name; verb++) {
        char label[LAYOUT_COLUMNS];

        snprintf(label, sizeof label, "  %s %s", verb->name, verb->operands);
        output_prose(label, HELP_INDENT, "%s", verb->summary);
        json_array_append_new(names, json_string(verb->name));
    }
    json_t *options = show_options(COMMON_OPTIONS);
    output_line("A TARGET is a file, a directory, or the name of a dataset or a decoder.");
    output_line("Exit status: 0 done, 1 failed (wholly or in part), 2 usage, 3 no daemon.");
    output_line("'featurectl VERB --help' has each verb's options and an example.");
    return json_pack("{so so}", "verbs", names, "options", options);
}

void help_show(const struct verb *verb)
{
    json_auto_t *document = verb ? show_verb(verb) : show_program();

    output_document(document);
}

/*
 * The edit distance of two short words. Swapping two adjacent letters is one edit, and case is
 * ignored.
 */
static size_t distance(const char *typed, size_t rows, const char *name, size_t columns)
{
    size_t edits[LONGEST_NAME + 1][LONGEST_NAME + 1] = {0};

    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (!i || !j) {
                edits[i][j] = i + j;
                continue;
            }
            bool differs = tolower((unsigned char)typed[i - 1]) != name[j - 1];
            size_t best =
                MIN(edits[i - 1][j - 1] + differs, MIN(edits[i - 1][j], edits[i][j - 1]) + 1);

            if (i > 1 && j > 1 && typed[i - 1] == name[j - 2] && typed[i - 2] == name[j - 1])
                best = MIN(best, edits[i - 2][j - 2] + 1);
            edits[i][j] = best;
        }
    }
    return edits[rows][columns];
}

struct guess {
    const char *name;
    size_t edits;
};

static void consider(struct guess *guess, const char *typed, const char *name)
{
    size_t length = strcspn(typed, "=");

    if (length > LONGEST_NAME)
        return;

    bool begins = length > 2 && strncmp(typed, name, length) == 0;
    size_t edits = begins ? 1 : distance(typed, length, name, strlen(name));
    if (edits <= (length > 4 ? 2U : 1U) && (!guess->name || edits < guess->edits))
        *guess = (struct guess){name, edits};
}

const char *help_nearest_verb(const char *typed)
{
    struct guess guess = {0};
    char word[LONGEST_NAME + 3];

    snprintf(word, sizeof word, " %.*s ", LONGEST_NAME, typed);
    for (const struct verb *verb = grammar_verbs; verb->name; verb++) {
        if (strcasestr(verb->known_as, word))
            return verb->name;
        consider(&guess, typed, verb->name);
    }
    return guess.name;
}

const char *help_nearest_option(const char *typed, uint32_t allowed)
{
    struct guess guess = {0};

    for (int id = 0; id < OPTION_COUNT; id++)
        if (allowed & 1U << id)
            consider(&guess, typed, grammar_options[id].name);
    return guess.name;
}
