#include "tools/featurectl/verbs/run/run_summary.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "tools/featurectl/base/field.h"
#include "tools/featurectl/base/layout.h"
#include "tools/featurectl/base/output.h"
#include "tools/featurectl/verbs/run/run_misses.h"

enum { MOST_REASONS_SHOWN = 10 };

static void add_line(json_t *summary, const json_t *line)
{
    uint64_t passed = field_count(line, "passed");

    field_add(summary, "served", field_count(line, "served"));
    field_add(summary, "passed", passed);
    if (*field_text(line, "problem"))
        field_add(field_object(summary, "problems"), field_text(line, "problem"), 1);
    if (passed) {
        json_t *reason = field_object(field_object(summary, "reasons"), field_text(line, "reason"));

        field_add(reason, "passed", passed);
        if (!*field_text(reason, "example"))
            json_object_set_new(reason, "example", json_string(field_text(line, "example")));
    }
}

static void add_file(json_t *summary, const char *file)
{
    FILE *stream = fopen(file, "re");
    char *text = NULL;
    size_t size = 0;

    if (!stream)
        return;
    while (getline(&text, &size, stream) > 0) {
        /* A process that was killed may have left half a line, which adds nothing. */
        json_auto_t *line = json_loads(text, 0, NULL);

        add_line(summary, line);
    }
    free(text);
    fclose(stream);
}

static void say_reasons(json_t *reasons)
{
    const char *why;
    const json_t *reason;
    size_t shown = 0;

    json_object_foreach (reasons, why, reason) {
        if (shown++ == MOST_REASONS_SHOWN) {
            output_note("  and %s",
                        layout_count(json_object_size(reasons) - shown + 1, "other reason").text);
            break;
        }
        output_note("  %s: %s", layout_count(field_count(reason, "passed"), "load").text, why);
        if (*field_text(reason, "example"))
            output_note("    such as %s", field_text(reason, "example"));
    }
}

/* The first line says so if most reads missed, so that it cannot be taken for a success. */
static void say_totals(const json_t *summary, bool any_reader)
{
    uint64_t loads = field_count(summary, "served");
    uint64_t opens = field_count(summary, "served_opens");
    uint64_t passed = field_count(summary, "passed");
    /* A load that is passed on opens its file, and with --any-reader that open may be served. */
    uint64_t missed = MAX(field_count(summary, "missed_opens"), any_reader ? 0 : passed);
    const char *verdict = "";

    if (!loads && !opens)
        verdict = "the cache was not used: ";
    else if (missed > loads + opens)
        verdict = "most reads missed the cache: ";

    struct piece served = layout_count(loads, "load");
    if (any_reader)
        served = layout_format("%s and %s", served.text, layout_count(opens, "open").text);
    if (passed)
        output_note("%sserved %s from the cache; %s %s:", verdict, served.text,
                    any_reader ? layout_count(passed, "load").text : layout_number(passed).text,
                    any_reader ? "left to the original loader" : "not served");
    else
        output_note("%sserved %s from the cache", verdict, served.text);
}

void run_summary_print(const char *file, const struct record *record, bool paths_were_given,
                       int command_status)
{
    json_auto_t *summary =
        json_pack("{si si si s{} s{}}", "status",
                  command_status < 0 ? EXIT_SIGNAL_BASE - command_status : command_status, "served",
                  0, "passed", 0, "reasons", "problems");
    json_t *problems = json_object_get(summary, "problems");
    const char *problem;
    const json_t *count;

    add_file(summary, file);
    run_misses_add(summary, record);
    output_document(summary);
    json_object_foreach (problems, problem, count)
        output_note("%s", problem);

    say_totals(summary, record->any_reader);
    say_reasons(json_object_get(summary, "reasons"));
    run_misses_print(summary, record);
    if (field_count(summary, "served") || record->served_opens || json_object_size(problems))
        return;
    if (!paths_were_given)
        output_note("only warmed or pinned datasets are served; name others with --data");
    else if (!record->any_reader && !field_count(summary, "missed_opens"))
        output_note("if native code reads the files, --any-reader would serve them");
}
