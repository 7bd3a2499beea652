#include "daemon/cache/io/compare.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proto/path.h"
#include "proto/result_name.h"

enum { PIECE_SIZE = 1 << 20 };

bool compare_is_possible(const struct file *file)
{
    return file->segment ||
           (!file->catalog->stopping &&
            (file->fingerprint || disk_has(file->catalog->disk, &file->at.version)));
}

static void finish(struct compare *compare, int status)
{
    free(compare->buffers);
    heap_claim_release(&compare->claim);
    compare->status = status;
    compare->done(compare);
}

static void next_piece(struct compare *compare, uint64_t offset);

static void on_cached_read(struct fetch *cached)
{
    struct compare *compare = container_of(cached, struct compare, cached);
    uint64_t end = cached->offset + cached->length;

    if (cached->status < 0) {
        finish(compare, cached->status);
    } else if (memcmp(cached->buffer, compare->source.buffer, cached->length) != 0) {
        file_outdate(compare->access.file);
        finish(compare, -ESTALE);
    } else if (end == file_size(compare->access.file) ||
               !compare_is_possible(compare->access.file)) {
        finish(compare, 0);
    } else {
        next_piece(compare, end);
    }
}

static void on_source_read(struct fetch *source)
{
    struct compare *compare = container_of(source, struct compare, source);

    if (source->status < 0) {
        finish(compare, source->status);
        return;
    }
    compare->cached = (struct fetch){
        .access = &compare->access,
        .offset = source->offset,
        .length = source->length,
        .buffer = compare->buffers + source->length,
        .done = on_cached_read,
    };
    fetch_start(compare->io, &compare->cached);
}

static void next_piece(struct compare *compare, uint64_t offset)
{
    compare->source = (struct fetch){
        .access = &compare->access,
        .offset = offset,
        .length = MIN(file_size(compare->access.file) - offset, PIECE_SIZE),
        .buffer = compare->buffers,
        .source_only = true,
        .check_rate = compare->check_rate,
        .done = on_source_read,
    };
    fetch_start(compare->io, &compare->source);
}

static void on_claimed(struct task *task)
{
    struct compare *compare = container_of(task, struct compare, claim.waiter.task);

    compare->buffers = compare->claim.waiter.status == 0 ? malloc(compare->claim.bytes) : NULL;
    if (compare->buffers)
        next_piece(compare, 0);
    else
        finish(compare, -ENOMEM);
}

static bool is_result_of(void *source_path, const char *path, uid_t owner)
{
    return result_name_tag(path) && path_is_under(path, source_path);
}

static void on_fingerprinted(struct fingerprint *fingerprint)
{
    struct compare *compare = container_of(fingerprint, struct compare, fingerprint);
    struct file *file = compare->access.file;
    int status = fingerprint->status;

    if (status == 0 && file->fingerprint && file->fingerprint != fingerprint->value) {
        /* The version is the same, so nothing else would notice these copies after an evict. */
        disk_remove_if(file->catalog->disk, is_result_of, compare->access.path);
        file_outdate(file);
        status = -ESTALE;
    }
    if (file_is_dropped(file) && status != -EHOSTDOWN)
        file->fingerprint = 0;
    finish(compare, status);
}

void compare_start(struct io *io, struct compare *compare)
{
    compare->io = io;
    compare->claim = (struct heap_claim){.waiter.task.done = on_claimed};
    compare->buffers = NULL;
    if (compare->access.file->fingerprint) {
        compare->fingerprint = (struct fingerprint){
            .access = &compare->access, .source_only = true, .done = on_fingerprinted};
        fingerprint_start(io, &compare->fingerprint);
        return;
    }
    heap_claim_request(&io->heap, &compare->claim,
                       2 * MIN(file_size(compare->access.file), PIECE_SIZE) + 1, 0);
}
