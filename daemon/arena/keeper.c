#include "daemon/arena/keeper.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"

struct keeper_name keeper_name(uint32_t id)
{
    struct keeper_name name;

    snprintf(name.text, sizeof name.text, "featurecache-segment-%u", id);
    return name;
}

uint32_t keeper_parse_name(const char *name)
{
    const char *dash = strrchr(name, '-');
    uint32_t id = dash ? (uint32_t)strtoul(dash + 1, NULL, 10) : 0;

    return strcmp(name, keeper_name(id).text) == 0 ? id : 0;
}

void legacy_add(struct legacy *legacy, uint32_t id, int fd)
{
    legacy->segments =
        alloc_grow(legacy->segments, legacy->segment_count, sizeof *legacy->segments);
    legacy->segments[legacy->segment_count++] = (struct legacy_segment){id, fd};
}
