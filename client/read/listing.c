#include "client/read/listing.h"

#include <stdlib.h>

#include "client/connection/request.h"
#include "client/read/name.h"

_Static_assert(FC_OTHER - WIRE_OTHER == 0 && FC_IN_RAM - WIRE_IN_RAM == 0, "one numbering");

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct fc_entry *)a)->name, ((const struct fc_entry *)b)->name);
}

/* Makes one block: the entries, and then a copy of the reply, which their names point into. */
static int decode(const struct link_reply *reply, struct fc_entry **decoded, size_t *decoded_count,
                  struct call *call)
{
    size_t count = 0;

    for (size_t at = 0; at < reply->size; count++) {
        at += sizeof(struct wire_entry);
        if (at >= reply->size)
            return request_malformed(call);
        at += strlen(reply->body + at) + 1;
    }

    struct fc_entry *entries = malloc(count * sizeof *entries + reply->size + 1);
    if (!entries)
        return call_out_of_memory(call);

    const char *at = memcpy(entries + count, reply->body, reply->size + 1);
    for (size_t i = 0; i < count; i++) {
        struct wire_entry entry;

        memcpy(&entry, at, sizeof entry);
        at += sizeof entry;
        entries[i] =
            (struct fc_entry){at, entry.size, entry.kind, entry.where, entry.pinned, entry.dataset};
        at += strlen(at) + 1;
    }
    qsort(entries, count, sizeof *entries, compare_entries);
    *decoded = entries;
    *decoded_count = count;
    return 0;
}

int listing_read(const char *path, struct fc_entry **entries, size_t *count, struct call *call)
{
    char resolved[PATH_MAX];

    call->subject = path;
    int length = name_resolve(path, resolved, &call->error);
    if (length < 0)
        return length;

    struct request request = {.type = WIRE_LIST, .body = resolved, .size = (size_t)length + 1};
    int status = request_run(&request, call);
    if (status == 0)
        status = decode(&request.reply, entries, count, call);
    request_finish(&request);
    return status;
}

int fc_list(const char *path, unsigned flags, struct fc_entry **entries, size_t *count,
            struct fc_error *error)
{
    struct call call;

    call_init(&call, flags);
    return call_finish(&call, listing_read(path, entries, count, &call), error);
}
