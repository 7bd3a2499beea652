#include "daemon/cache/freshness/listing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/catalog/name.h"

static void report_entry(struct sliced_loop *loop, size_t index)
{
    struct client_listing *listing = container_of(loop, struct client_listing, entries);
    struct source_entry *entry = &listing->list.entries[index];

    name_confirm_listed(listing->as, listing->path, entry, listing->asked_at);
    listing->found(listing, entry);
    source_entry_clear(entry);
}

static void on_reported(struct sliced_loop *loop)
{
    struct client_listing *listing = container_of(loop, struct client_listing, entries);

    folder_note_listing(listing->as, listing->path, listing->list.count);
    free(listing->list.entries);
    listing->done(listing, NULL);
}

static void report_from_catalog(struct client_listing *listing, const struct folder *folder)
{
    list_for_each (name, &folder->names, struct name, in_folder)
        listing->found(listing, &(struct source_entry){.name = strrchr(name->path, '/') + 1,
                                                       .path = name->path,
                                                       .kind = SOURCE_FILE,
                                                       .file = name->file->at});
    listing->done(listing, NULL);
}

static void on_listed(struct source_list *list)
{
    struct client_listing *listing = container_of(list, struct client_listing, list);
    const struct folder *folder = folder_find(listing->as, listing->path);

    if (list->error.code == 0) {
        sliced_loop_start(&listing->entries, listing->as->catalog->inbox, list->count, report_entry,
                          on_reported);
        return;
    }
    source_entries_free(list->entries, list->count);
    if (list->error.code == -EHOSTDOWN && folder_is_complete(folder))
        report_from_catalog(listing, folder);
    else
        listing->done(listing, &list->error);
}

void listing_start(struct client_listing *listing)
{
    bool is_in_catalog = folder_is_complete(folder_find(listing->as, listing->path));

    listing->asked_at = clock_now();
    listing->list = (struct source_list){
        .as = &listing->as->identity,
        .path = listing->path,
        .timeout = is_in_catalog ? TIMEOUT_SHORT : TIMEOUT_LONG,
        .done = on_listed,
    };
    sources_list(listing->as->catalog->sources, &listing->list);
}
