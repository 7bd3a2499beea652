#include "daemon/cache/io/probe.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/cache/io/fetch.h"
#include "daemon/cache/io/parse.h"
#include "daemon/common/alloc.h"

enum {
    HEAD_SIZE = 512,
    MAX_ROUNDS = 64,
};

struct probe_piece {
    struct fetch fetch;
    struct probe_attempt *attempt;
};

struct probe_attempt {
    struct io *io;
    struct probe *probe;
    int status;
    unsigned rounds;
    uint8_t head[HEAD_SIZE];
    uint8_t *bytes; /* `head`, or a sparse mapping as long as the file */
    struct format_range *present;
    size_t present_count;
    struct probe_piece *pieces;
    size_t piece_count;
    size_t in_flight;
    struct buffer_claim claim;
    struct parse parse;
};

static struct file *file_of(const struct probe_attempt *attempt)
{
    return attempt->probe->access->file;
}

static void finish(struct probe_attempt *attempt, int status, struct table *table)
{
    struct probe *probe = attempt->probe;
    struct file *file = file_of(attempt);

    if (table && !file->segment && !file->fill)
        file_set_table_size(file, table->size);
    if (table)
        file_keep_table(file, table);
    if (attempt->bytes != attempt->head)
        munmap(attempt->bytes, file_size(file));
    buffer_budget_release(&attempt->io->buffers, &attempt->claim);
    free(attempt->present);
    free(attempt->pieces);
    free(attempt);
    probe->status = status;
    probe->table = table;
    probe->done(probe);
}

/*
 * Ends with a table that holds the reason, not with an error: the file's bytes can still be read.
 */
static void refuse(struct probe_attempt *attempt, const char *why)
{
    size_t size = sizeof(struct table) + strlen(why) + 1;
    struct table *table = alloc_zeroed(1, size);

    table->size = size;
    table->refusal = sizeof *table;
    memcpy(table + 1, why, size - sizeof *table);
    finish(attempt, 0, table);
}

static void on_parsed(struct parse *parse);

static void on_fetched(struct fetch *fetch)
{
    struct probe_attempt *attempt = container_of(fetch, struct probe_piece, fetch)->attempt;

    if (fetch->status < 0)
        attempt->status = fetch->status;
    if (--attempt->in_flight)
        return;
    if (attempt->status < 0) {
        finish(attempt, attempt->status, NULL);
        return;
    }
    attempt->parse.done = on_parsed;
    attempt->parse.priority = PRIORITY_URGENT;
    attempt->parse.input = (struct format_input){
        .bytes = attempt->bytes,
        .size = file_size(file_of(attempt)),
        .present = attempt->present,
        .present_count = attempt->present_count,
    };
    parse_start(attempt->io, &attempt->parse);
}

static void fetch_pieces(struct task *task)
{
    struct probe_attempt *attempt = container_of(task, struct probe_attempt, claim.task);

    attempt->in_flight = attempt->piece_count;
    for (size_t i = 0; i < attempt->piece_count; i++)
        fetch_start(attempt->io, &attempt->pieces[i].fetch);
}

static void add_piece(struct probe_attempt *attempt, uint64_t from, uint64_t to)
{
    attempt->pieces = alloc_grow(attempt->pieces, attempt->piece_count, sizeof *attempt->pieces);
    attempt->pieces[attempt->piece_count++] = (struct probe_piece){
        .attempt = attempt,
        .fetch = {.access = attempt->probe->access,
                  .offset = from,
                  .length = to - from,
                  .buffer = attempt->bytes + from,
                  .priority = PRIORITY_URGENT,
                  .done = on_fetched},
    };
}

static int by_offset(const void *a, const void *b)
{
    const struct format_range *left = a;
    const struct format_range *right = b;

    return (left->offset > right->offset) - (left->offset < right->offset);
}

static uint64_t end_of(const struct format_range *range)
{
    return range->offset + range->length;
}

/* Sorts ranges, and joins those that touch. Returns how many are left. */
static size_t coalesce(struct format_range *ranges, size_t count)
{
    size_t last = 0;

    qsort(ranges, count, sizeof *ranges, by_offset);
    for (size_t i = 1; i < count; i++) {
        if (ranges[i].offset > end_of(&ranges[last]))
            ranges[++last] = ranges[i];
        else if (end_of(&ranges[i]) > end_of(&ranges[last]))
            ranges[last].length = end_of(&ranges[i]) - ranges[last].offset;
    }
    return last + 1;
}

/*
 * Adds the missing ranges to the present ones, and a piece to fetch for each part that is new.
 * Returns the number of bytes in all the ranges.
 */
static uint64_t plan(struct probe_attempt *attempt, const struct format_result *result)
{
    const struct format_range *old = attempt->present;
    const struct format_range *old_end = old + attempt->present_count;
    size_t count = attempt->present_count + result->missing_count;
    struct format_range *ranges = alloc_zeroed(count, sizeof *ranges);
    uint64_t bytes = 0;

    memcpy(mempcpy(ranges, old, attempt->present_count * sizeof *old), result->missing,
           result->missing_count * sizeof *old);
    count = coalesce(ranges, count);
    attempt->piece_count = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t at = ranges[i].offset;

        for (; old < old_end && old->offset < end_of(&ranges[i]); old++) {
            if (old->offset > at)
                add_piece(attempt, at, old->offset);
            at = end_of(old);
        }
        if (at < end_of(&ranges[i]))
            add_piece(attempt, at, end_of(&ranges[i]));
        bytes += ranges[i].length;
    }
    free(attempt->present);
    attempt->present = ranges;
    attempt->present_count = count;
    return bytes;
}

static bool map_whole_file(struct probe_attempt *attempt)
{
    uint64_t size = file_size(file_of(attempt));

    if (attempt->bytes != attempt->head)
        return true;

    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED)
        return false;
    madvise(bytes, size, MADV_NOHUGEPAGE);
    attempt->bytes = memcpy(bytes, attempt->head, MIN(size, HEAD_SIZE));
    return true;
}

static void on_parsed(struct parse *parse)
{
    struct probe_attempt *attempt = container_of(parse, struct probe_attempt, parse);
    struct file *file = file_of(attempt);

    if (parse->status != -EAGAIN) {
        finish(attempt, parse->status, parse->result.table);
        return;
    }

    uint64_t bytes = map_whole_file(attempt) ? plan(attempt, &parse->result) : UINT64_MAX;
    free(parse->result.missing);
    file->needs_whole_parse = bytes > file_size(file) / 2;
    if (file->needs_whole_parse && !attempt->probe->may_fetch_all) {
        finish(attempt, -EFBIG, NULL);
    } else if (bytes > attempt->io->parse_limit) {
        refuse(attempt, "it has to be parsed whole, and fits neither the cache nor free memory");
    } else if (!attempt->piece_count || ++attempt->rounds > MAX_ROUNDS) {
        refuse(attempt, "its structure is too scattered to read unless the file is cached");
    } else {
        /* Release first: probes that hold one claim while they wait for more could deadlock. */
        buffer_budget_release(&attempt->io->buffers, &attempt->claim);
        buffer_budget_claim(&attempt->io->buffers, &attempt->claim, bytes);
    }
}

void probe_start(struct io *io, struct probe *probe)
{
    struct probe_attempt *attempt = alloc_one(struct probe_attempt);
    uint64_t length = MIN(file_size(probe->access->file), HEAD_SIZE);

    attempt->io = io;
    attempt->probe = probe;
    attempt->bytes = attempt->head;
    attempt->present = alloc_one(struct format_range);
    attempt->present->length = length;
    attempt->present_count = length > 0;
    attempt->claim.task.done = fetch_pieces;
    add_piece(attempt, 0, length);
    fetch_pieces(&attempt->claim.task);
}
