/*
 * ls. It prints each directory as soon as it is listed, and then the results of decoders. Only
 * --json keeps the whole list of files in memory.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"
#include "proto/path.h"
#include "proto/units.h"
#include "tools/featurectl/base/field.h"
#include "tools/featurectl/base/layout.h"
#include "tools/featurectl/base/output.h"
#include "tools/featurectl/remote/file_tree.h"
#include "tools/featurectl/remote/remote.h"
#include "tools/featurectl/verbs/verbs.h"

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
    json_t *named; /* the datasets that the target names */
    const char *root;
    char *heading; /* the last one */
    uint64_t count;
    uint64_t files[FC_IN_RAM + 1];
    uint64_t bytes[FC_IN_RAM + 1];
    json_t *entries;
};

/* A partial dataset, such as one chosen by a glob, has only some of the files under its roots. */
static bool is_selected(const struct listing *listing, const struct fc_entry *entry)
{
    const json_t *dataset;
    size_t i;

    json_array_foreach (listing->named, i, dataset)
        if (!field_flag(dataset, "partial") || field_count(dataset, "id") == entry->dataset)
            return true;
    return !json_array_size(listing->named) &&
           (!listing->only_cached || entry->where != FC_AT_SOURCE);
}

static void show_heading(struct listing *listing, const char *path, size_t length)
{
    if (listing->heading && strncmp(listing->heading, path, length) == 0 &&
        !listing->heading[length])
        return;
    if (listing->heading)
        output_gap();
    free(listing->heading);
    listing->heading = alloc_check(strndup(path, length));
    output_line("%s:", listing->heading);
}

static void show_entry(struct listing *listing, const char *name, const struct fc_entry *entry)
{
    struct piece where =
        layout_format("%s%s", places[entry->where].label, entry->pinned ? " pinned" : "");

    listing->count++;
    listing->files[entry->where]++;
    listing->bytes[entry->where] += entry->size;
    output_line("  %-10s %10s  %s", where.text, units_size(entry->size).text, name);
}

static void list_file(void *context, const char *path, const struct fc_entry *entry)
{
    struct listing *listing = context;
    bool is_root = strcmp(path, listing->root) == 0;
    size_t top = is_root ? path_parent_length(path) : strlen(listing->root);

    if (!is_selected(listing, entry))
        return;
    show_heading(listing, path, top);
    show_entry(listing, path + top + (top > 1), entry);
    if (output_is_json())
        json_array_append_new(listing->entries,
                              json_pack("{so sI ss sb}", "path", json_text(path), "size",
                                        (json_int_t)entry->size, "where", places[entry->where].key,
                                        "pinned", entry->pinned));
}

static int compare_results(const void *a, const void *b)
{
    const json_t *first = *(json_t *const *)a;
    const json_t *second = *(json_t *const *)b;
    int order = strcmp(field_text(first, "decoder"), field_text(second, "decoder"));

    return order ? order : strcmp(field_text(first, "path"), field_text(second, "path"));
}

static void list_results(struct listing *listing, json_t *results)
{
    json_t *result;
    size_t i;

    field_sort(results, compare_results);
    json_array_foreach (results, i, result) {
        char *heading = alloc_printf("Results of %s", field_text(result, "decoder"));
        bool is_in_ram = strcmp(field_text(result, "where"), places[FC_IN_RAM].key) == 0;

        show_heading(listing, heading, strlen(heading));
        show_entry(listing, field_text(result, "path"),
                   &(struct fc_entry){.size = field_count(result, "size"),
                                      .where = is_in_ram ? FC_IN_RAM : FC_ON_DISK,
                                      .pinned = field_flag(result, "pinned")});
        json_array_append(listing->entries, result);
        free(heading);
    }
}

/* Leaves `reply` NULL if there can be no results. Returns an exit status. */
static int ask_for_results(const char *target, json_t **reply)
{
    json_auto_t *request = remote_new_request("results");
    struct error error;

    /* A path that is not UTF-8 cannot be sent, and an older daemon does not know the verb. */
    if (target && json_object_set_new(request, "targets", json_pack("[s]", target)) < 0)
        return EXIT_DONE;
    if (remote_ask(request, reply, &error) == 0 || error.code == -EOPNOTSUPP ||
        error.code == -EINVAL || error.code == -ENAMETOOLONG)
        return EXIT_DONE;
    return output_fail(remote_exit_status(error.code), "%s", error.text);
}

static bool names_decoder(const char *target, const json_t *results)
{
    return target && *target != '/' && json_array_size(results) &&
           strcmp(field_text(json_array_get(results, 0), "decoder"), target) == 0;
}

static void show_totals(const struct listing *listing)
{
    output_gap();
    for (int where = FC_IN_RAM; where >= FC_AT_SOURCE; where--)
        if (listing->files[where])
            output_line("%s %s", layout_amount(listing->files[where], listing->bytes[where]).text,
                        places[where].phrase);
}

static void find_roots(const json_t *datasets, const char *target, struct string_list *roots,
                       json_t *named)
{
    json_t *dataset;
    const json_t *root;
    size_t i;
    size_t j;

    json_array_foreach (datasets, i, dataset) {
        if (target && (*target == '/' || strcmp(field_text(dataset, "name"), target) != 0))
            continue;
        if (target)
            json_array_append(named, dataset);
        if (field_flag(dataset, "results"))
            continue;
        json_array_foreach (json_object_get(dataset, "roots"), j, root)
            string_list_add(roots, json_string_value(root));
    }
    if (target && !json_array_size(named))
        path_list_add(roots, target);
    path_list_drop_nested(roots);
}

int verb_ls(const struct command *command)
{
    const char *target = command->operands.count ? command->operands.items[0] : NULL;
    json_auto_t *reply = NULL;
    json_auto_t *decoded = NULL;
    int status = remote_status(&reply);

    if (!status)
        status = ask_for_results(target, &decoded);
    if (status)
        return status;

    json_auto_t *result = json_pack("{s[] si s[]}", "files", "failed", 0, "failures");
    json_auto_t *named = json_array();
    struct listing listing = {
        .only_cached = !target, .named = named, .entries = json_object_get(result, "files")};
    /*
     * With no target, a folder that cannot be listed is not an error: the user did not ask for it.
     */
    struct file_tree tree = {
        .visit = list_file, .context = &listing, .result = target ? result : NULL};
    struct string_list roots = {0};

    json_t *results = json_object_get(decoded, "results");

    if (!names_decoder(target, results))
        find_roots(json_object_get(reply, "datasets"), target, &roots, named);
    for (size_t i = 0; i < roots.count; i++) {
        listing.root = roots.items[i];
        file_tree_visit(&tree, listing.root);
    }
    list_results(&listing, results);
    string_list_clear(&roots);
    free(listing.heading);

    output_document(result);
    if (listing.count > 1)
        show_totals(&listing);
    if (field_count(result, "failed"))
        return EXIT_FAILED;
    if (!listing.count)
        output_line(target ? "No files there." : "Nothing is cached.");
    return EXIT_DONE;
}
