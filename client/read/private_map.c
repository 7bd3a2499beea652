#include "client/read/private_map.h"

#include <sys/mman.h>

#include "client/connection/request.h"
#include "proto/pages.h"

static const double TIMEOUT_SECONDS = 0.5; /* for a daemon that is running but does not answer */

static _Atomic unsigned live;

bool private_map_is_at_limit(void)
{
    return live >= PRIVATE_MAX_LIVE;
}

char *private_map_open(struct private_map *map, const struct file *file, const char *data,
                       size_t length)
{
    struct mapping *mapping = file->place.mapping;
    bool in_bytes =
        mapping->bytes && (uintptr_t)data - (uintptr_t)file->bytes < file->version->size;
    unsigned part = in_bytes ? 1 : 0; /* of the segment: see WIRE_SEGMENTS */
    size_t offset = (size_t)(data - (in_bytes ? mapping->bytes : mapping->base));
    size_t lead = offset % page_size();
    struct request request;
    struct call call;
    char *base = MAP_FAILED;

    call_init(&call, FC_NO_WAIT | FC_NO_START);
    call.interrupted = NULL;
    call.timeout = TIMEOUT_SECONDS;
    if (request_segments(&request, &mapping->id, 1, &call) < 0)
        return NULL;
    if (request.link->fd_count > part && request.link->instance == mapping->instance)
        base = mmap(NULL, lead + length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                    request.link->fds[part], (off_t)(offset - lead));
    request_finish(&request);
    if (base == MAP_FAILED)
        return NULL;

    live++;
    madvise(base, lead + length, MADV_DONTDUMP);
    *map =
        (struct private_map){.base = base, .size = lead + length, .segment = mapping_hold(mapping)};
    return base + lead;
}

void private_map_close(const struct private_map *map)
{
    munmap(map->base, map->size);
    mapping_release(map->segment);
    live--;
}
