/* ls. Lines go out as directories come in; only --json keeps the whole list. */
#include <string.h>

#include "daemon/base/alloc.h"
#include "proto/path.h"
#include "proto/units.h"
#include "tools/featurectl/field.h"
#include "tools/featurectl/layout.h"
#include "tools/featurectl/output.h"
#include "tools/featurectl/remote.h"
#include "tools/featurectl/verbs.h"
#include "tools/featurectl/walk.h"

static const struct {
    const char *key;
    const char *label;
    const char *phrase;
} places[] = {
    [FC_AT_SOURCE] = {"source", "source", "at the source only"},
    [FC_ON_DISK] = {"disk", "disk", "on disk"},
    [FC_IN_RAM] = {"ram", "RAM", "in RAM"},
};

struct listing {
    bool only_cached;
    const char *root;
    bool has_heading; /* for this root */
    uint64_t count;
    uint64_t files[FC_IN_RAM + 1];
    uint64_t bytes[FC_IN_RAM + 1];
    json_t *entries;
};

static void list_file(void *context, const char *path, const struct fc_entry *entry)
{
    struct listing *listing = context;
    bool is_root = strcmp(path, listing->root) == 0;
    size_t top = is_root ? path_parent_length(path) : strlen(listing->root);

    if (listing->only_cached && entry->where == FC_AT_SOURCE)
        return;
    if (!listing->has_heading) {
        if (listing->count)
            output_gap();
        output_line("%.*s:", (int)top, path);
        listing->has_heading = true;
    }
    listing->count++;
    listing->files[entry->where]++;
    listing->bytes[entry->where] += entry->size;

    struct piece where =
        layout_format("%s%s", places[entry->where].label, entry->pinned ? " pinned" : "");
    output_line("  %-10s %10s  %s", where.text, units_size(entry->size).text,
                path + top + (top > 1));
    if (output_is_json())
        json_array_append_new(listing->entries,
                              json_pack("{so sI ss sb}", "path", json_text(path), "size",
                                        (json_int_t)entry->size, "where", places[entry->where].key,
                                        "pinned", entry->pinned));
}

static void show_totals(const struct listing *listing)
{
    output_gap();
    for (int where = FC_IN_RAM; where >= FC_AT_SOURCE; where--)
        if (listing->files[where])
            output_line("%s %s", layout_amount(listing->files[where], listing->bytes[where]).text,
                        places[where].phrase);
}

static void find_roots(const json_t *datasets, const char *target, struct words *roots)
{
    const json_t *dataset;
    const json_t *root;
    size_t i;
    size_t j;

    json_array_foreach (datasets, i, dataset) {
        if (target && (*target == '/' || strcmp(field_text(dataset, "name"), target) != 0))
            continue;
        json_array_foreach (json_object_get(dataset, "roots"), j, root)
            words_add(roots, alloc_string(json_string_value(root)));
    }
    if (target && !roots->count)
        words_add_path(roots, target);
    words_drop_nested(roots);
}

int verb_ls(const struct command *command)
{
    const char *target = command->operands.count ? command->operands.items[0] : NULL;
    json_auto_t *reply = NULL;
    int status = remote_status(&reply);

    if (status)
        return status;

    json_auto_t *result = json_pack("{s[] si s[]}", "files", "failed", 0, "failures");
    struct listing listing = {.only_cached = !target, .entries = json_object_get(result, "files")};
    /* A folder that cannot be listed is no failure of someone who did not ask for it. */
    struct walk walk = {.visit = list_file, .context = &listing, .result = target ? result : NULL};
    struct words roots = {0};

    find_roots(json_object_get(reply, "datasets"), target, &roots);
    for (size_t i = 0; i < roots.count; i++) {
        listing.root = roots.items[i];
        listing.has_heading = false;
        walk_tree(&walk, listing.root);
    }
    words_clear(&roots);

    output_document(result);
    if (listing.count > 1)
        show_totals(&listing);
    if (field_count(result, "failed"))
        return EXIT_FAILED;
    if (!listing.count)
        output_line(target ? "No files there." : "Nothing is cached.");
    return EXIT_DONE;
}
