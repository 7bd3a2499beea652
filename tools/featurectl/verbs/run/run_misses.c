#include "tools/featurectl/verbs/run/run_misses.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/run/reads.h"
#include "daemon/common/alloc.h"
#include "tools/featurectl/base/field.h"
#include "tools/featurectl/base/layout.h"
#include "tools/featurectl/base/output.h"

enum { MOST_KINDS_SHOWN = 10 };

static const char *const reasons[MISS_REASON_COUNT] = {
    [MISS_NOT_PATCHED] = "not read by a patched loader; --any-reader would serve that",
    [MISS_NO_ROOM] = "no room in the cache; it needs a larger --capacity, or an evict",
    [MISS_AWAY] = "the daemon or the source was away",
    [MISS_NO_SOURCE] = "outside the daemon's sources; it needs another --source",
    [MISS_BEING_WRITTEN] = "open for writing in this job; a file is served once it is closed",
    [MISS_DATABASE] = "a database that relies on locks; LMDB is served with lock=False",
    [MISS_FLAGS] = "opened with O_DIRECT or by freopen(), which are never served",
    [MISS_UNSAFE] = "opened where the cache cannot be called, such as in a signal handler",
    [MISS_ERROR] = "the cache gave an error; `featurectl warm` would name it",
};

/* The files of one extension that were missed for one reason. */
struct kind {
    char extension[sizeof((struct record_file){0}.extension)];
    unsigned reason;
    uint64_t files;
    uint64_t opens;
};

static int compare_identity(const void *a, const void *b)
{
    const struct kind *first = a;
    const struct kind *second = b;
    int order = strcmp(first->extension, second->extension);

    return order ? order : (int)first->reason - (int)second->reason;
}

static int compare_most_opens(const void *a, const void *b)
{
    uint64_t first = ((const struct kind *)a)->opens;
    uint64_t second = ((const struct kind *)b)->opens;

    return first == second ? compare_identity(a, b) : (first < second) - (first > second);
}

/* Fills `kinds`, the most opened first, and returns their number. */
static size_t collect(const struct record *record, struct kind *kinds)
{
    size_t files = 0;
    size_t count = 0;

    for (const struct record_file *file = record->files; file < record->files + RECORD_FILES;
         file++) {
        uint64_t opens = reads_misses(file);

        if (!opens)
            continue;
        kinds[files] = (struct kind){"", MIN(file->reason, MISS_ERROR), 1, opens};
        memcpy(kinds[files++].extension, file->extension, sizeof file->extension - 1);
    }
    qsort(kinds, files, sizeof *kinds, compare_identity);
    for (size_t i = 0; i < files; i++) {
        if (count && compare_identity(&kinds[count - 1], &kinds[i]) == 0) {
            kinds[count - 1].files++;
            kinds[count - 1].opens += kinds[i].opens;
        } else {
            kinds[count++] = kinds[i];
        }
    }
    qsort(kinds, count, sizeof *kinds, compare_most_opens);
    return count;
}

void run_misses_add(json_t *summary, const struct record *record)
{
    struct kind *kinds = alloc_zeroed(RECORD_FILES, sizeof *kinds);
    size_t count = record->has_misses ? collect(record, kinds) : 0;
    json_t *missed = json_build("[]");

    json_put_count(summary, "served_opens", record->served_opens);
    json_put_count(summary, "missed_opens", record->uncounted_misses);
    json_put_count(summary, "missed_files", 0);
    json_put(summary, "missed", missed);
    for (const struct kind *kind = kinds; kind < kinds + count; kind++) {
        field_add(summary, "missed_opens", kind->opens);
        field_add(summary, "missed_files", kind->files);
        json_push(missed, json_build("{so sI sI ss}", "extension", json_text(kind->extension),
                                     "files", (json_int_t)kind->files, "opens",
                                     (json_int_t)kind->opens, "reason", reasons[kind->reason]));
    }
    free(kinds);
}

void run_misses_print(const json_t *summary, const struct record *record)
{
    const json_t *missed = json_object_get(summary, "missed");
    const json_t *kind;
    size_t shown;

    if (!json_array_size(missed))
        return;
    output_note("opened at the source and not served: %s%s, %s",
                record->any_reader && !record->has_uncounted_files ? "" : "at least ",
                layout_count(field_count(summary, "missed_files"), "file").text,
                layout_count(field_count(summary, "missed_opens"), "time").text);
    json_array_foreach (missed, shown, kind) {
        const char *extension = field_text(kind, "extension");
        struct piece noun = layout_format("%s%sfile", extension, *extension ? " " : "");

        if (shown == MOST_KINDS_SHOWN) {
            output_note("  and %s",
                        layout_count(json_array_size(missed) - shown, "other kind").text);
            break;
        }
        output_note("  %s%s: %s", layout_count(field_count(kind, "files"), noun.text).text,
                    *extension ? "" : " with no extension", field_text(kind, "reason"));
    }
}
