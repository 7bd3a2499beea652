#include "daemon/cache/io/compare.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"

enum { PIECE_SIZE = 1 << 20 };

bool compare_is_possible(const struct file *file)
{
    return file->segment ||
           (!file->cache->stopping && disk_has(file->cache->disk, &file->at.version));
}

static void finish(struct compare *compare, int status)
{
    free(compare->buffers);
    compare->status = status;
    compare->done(compare);
}

static void next_piece(struct compare *compare, uint64_t offset);

static void on_ours(struct fetch *ours)
{
    struct compare *compare = container_of(ours, struct compare, ours);
    uint64_t end = ours->offset + ours->length;

    if (ours->status < 0) {
        finish(compare, ours->status);
    } else if (memcmp(ours->buffer, compare->theirs.buffer, ours->length) != 0) {
        file_outdate(compare->access.file);
        finish(compare, -ESTALE);
    } else if (end == file_size(compare->access.file) ||
               !compare_is_possible(compare->access.file)) {
        finish(compare, 0);
    } else {
        next_piece(compare, end);
    }
}

static void on_theirs(struct fetch *theirs)
{
    struct compare *compare = container_of(theirs, struct compare, theirs);

    if (theirs->status < 0) {
        finish(compare, theirs->status);
        return;
    }
    compare->ours = (struct fetch){
        .access = &compare->access,
        .offset = theirs->offset,
        .length = theirs->length,
        .buffer = compare->buffers + theirs->length,
        .done = on_ours,
    };
    fetch_start(&compare->ours);
}

static void next_piece(struct compare *compare, uint64_t offset)
{
    compare->theirs = (struct fetch){
        .access = &compare->access,
        .offset = offset,
        .length = MIN(file_size(compare->access.file) - offset, PIECE_SIZE),
        .buffer = compare->buffers,
        .source_only = true,
        .done = on_theirs,
    };
    fetch_start(&compare->theirs);
}

void compare_start(struct compare *compare)
{
    compare->buffers =
        alloc_check(malloc(2 * MIN(file_size(compare->access.file), PIECE_SIZE) + 1));
    next_piece(compare, 0);
}
