#include "daemon/arena/segment_store.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"

struct segment_store_name segment_store_name(uint32_t id)
{
    struct segment_store_name name;

    snprintf(name.text, sizeof name.text, "featurecache-segment-%u", id);
    return name;
}

uint32_t segment_store_parse_name(const char *name)
{
    const char *dash = strrchr(name, '-');
    uint32_t id = dash ? (uint32_t)strtoul(dash + 1, NULL, 10) : 0;

    return strcmp(name, segment_store_name(id).text) == 0 ? id : 0;
}

void stored_fds_add(struct stored_fds *stored, uint32_t id, int fd)
{
    stored->segments =
        alloc_grow(stored->segments, stored->segment_count, sizeof *stored->segments);
    stored->segments[stored->segment_count++] = (struct stored_segment){id, fd};
}
