#include "daemon/arena/segment_store.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"
#include "proto/label.h"

struct segment_store_name segment_store_name(uint32_t id)
{
    struct segment_store_name name;

    snprintf(name.text, sizeof name.text, "featurecache-segment-%u", id);
    return name;
}

/* The id in a segment's name, or 0 for any other name. */
static uint32_t parse_name(const char *name)
{
    const char *dash = strrchr(name, '-');
    uint32_t id = dash ? (uint32_t)strtoul(dash + 1, NULL, 10) : 0;

    return strcmp(name, segment_store_name(id).text) == 0 ? id : 0;
}

bool segment_store_knows_name(const char *name)
{
    struct label label;

    return parse_name(name) || label_parse(name, &label);
}

static void append(struct stored_segment **list, size_t *count, uint32_t id, int fd)
{
    *list = alloc_grow(*list, *count, sizeof **list);
    (*list)[(*count)++] = (struct stored_segment){id, fd};
}

void stored_fds_add(struct stored_fds *stored, const char *name, int fd)
{
    struct label label;

    if (label_parse(name, &label))
        append(&stored->bytes, &stored->bytes_count, label.segment_id, fd);
    else
        append(&stored->segments, &stored->segment_count, parse_name(name), fd);
}
