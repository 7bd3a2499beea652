#include "daemon/cache/io/probe.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/cache/io/disk_table.h"
#include "daemon/cache/io/fetch.h"
#include "daemon/cache/io/parse.h"
#include "daemon/common/alloc.h"
#include "proto/pages.h"
#include "proto/units.h"

enum {
    HEAD_SIZE = 512,
    MAX_ROUNDS = 64,
    /*
     * A parser that runs out of heap costs a second fetch. So the claim for a whole file includes
     * what a pickle of small objects needs.
     */
    USUAL_HEAP_PER_BYTE = 6,
};

struct probe_piece {
    struct fetch fetch;
    struct probe_attempt *attempt;
};

struct probe_attempt {
    struct io *io;
    struct file_access access;
    struct list probes;
    bool may_fetch_all;
    int64_t began_ns;
    int status;
    unsigned rounds;
    uint8_t head[HEAD_SIZE];
    uint8_t *bytes; /* `head`, or a sparse mapping as long as the file */
    struct format_range *present;
    size_t present_count;
    struct probe_piece *pieces;
    size_t piece_count;
    size_t in_flight;
    struct parse parse;
    struct heap_table *table;
    struct disk_table_load load;
    struct disk_table_save save;
};

static struct file *file_of(const struct probe_attempt *attempt)
{
    return attempt->access.file;
}

static void free_bytes(struct probe_attempt *attempt)
{
    if (attempt->bytes != attempt->head)
        munmap(attempt->bytes, file_size(file_of(attempt)));
    attempt->bytes = attempt->head;
}

static void free_attempt(struct disk_table_save *save)
{
    struct probe_attempt *attempt = container_of(save, struct probe_attempt, save);

    free_bytes(attempt);
    heap_table_unref(attempt->table);
    heap_claim_release(&attempt->parse.claim);
    file_access_clear(&attempt->access);
    free(attempt->present);
    free(attempt->pieces);
    free(attempt);
}

/* Wakes every probe. The attempt lives on while it writes to the disk tier. */
static void finish(struct probe_attempt *attempt, int status)
{
    bool is_saving = attempt->save.table && disk_table_save(&attempt->save);

    file_of(attempt)->probe = NULL;
    for (struct probe *probe; (probe = list_pop(&attempt->probes, struct probe, link));) {
        probe->status = status;
        probe->table = attempt->table ? heap_table_ref(attempt->table) : NULL;
        probe->saved_ns = is_saving ? attempt->began_ns : 0;
        probe->done(probe);
    }
    if (!is_saving)
        free_attempt(&attempt->save);
}

static void succeed(struct probe_attempt *attempt, struct heap_table *table)
{
    struct file *file = file_of(attempt);

    if (!file->segment && !file->fill)
        file_set_table_size(file, table->table->size);
    attempt->table = table;
    heap_table_keep(table, file);
    heap_tables_trim(&file->catalog->tables, &attempt->io->heap);
    finish(attempt, 0);
}

/* A refusal is a table and not an error, because the file's bytes can still be read. */
static struct heap_table *new_refusal(enum table_format format, const char *why)
{
    size_t size = sizeof(struct table) + strlen(why) + 1;
    struct table *table = alloc_zeroed(1, size);

    *table = (struct table){.size = size, .format = format, .refusal = sizeof *table};
    memcpy(table + 1, why, size - sizeof *table);
    return heap_table_new(table, &(struct heap_claim){0});
}

/* The file does not keep this table, because memory may be free a moment later. */
static void refuse_for_now(struct probe_attempt *attempt)
{
    uint64_t needed = attempt->parse.input_heap + attempt->parse.heap_needed;
    char *why = alloc_printf("featurecached is short of memory: parsing this file needs at least "
                             "%s, and it can use %s now",
                             units_size(needed).text,
                             units_size(heap_budget_largest_claim(&attempt->io->heap)).text);

    attempt->table = new_refusal(TABLE_NO_MEMORY, why);
    free(why);
    finish(attempt, 0);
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
        finish(attempt, attempt->status);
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
    struct probe_attempt *attempt =
        container_of(task, struct probe_attempt, parse.claim.waiter.task);

    if (attempt->parse.claim.waiter.status < 0) {
        refuse_for_now(attempt);
        return;
    }
    attempt->in_flight = attempt->piece_count;
    for (size_t i = 0; i < attempt->piece_count; i++)
        fetch_start(attempt->io, &attempt->pieces[i].fetch);
}

static void add_piece(struct probe_attempt *attempt, uint64_t from, uint64_t to)
{
    attempt->pieces = alloc_grow(attempt->pieces, attempt->piece_count, sizeof *attempt->pieces);
    attempt->pieces[attempt->piece_count++] = (struct probe_piece){
        .attempt = attempt,
        .fetch = {.access = &attempt->access,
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

/* Waits for a claim that covers `bytes` of the file and the parser, and then fetches the pieces. */
static void claim_and_fetch(struct probe_attempt *attempt, uint64_t bytes)
{
    struct parse *parse = &attempt->parse;
    uint64_t guess = file_of(attempt)->needs_whole_parse ? USUAL_HEAP_PER_BYTE * bytes : 0;

    /* Each range takes whole pages. */
    parse->input_heap = bytes + attempt->present_count * 2 * page_size();
    parse->claim.waiter.task.done = fetch_pieces;
    /* This releases the old claim first, so that no probe holds one while it waits for more. */
    heap_claim_request(&attempt->io->heap, &parse->claim, parse->input_heap + parse->heap_needed,
                       parse->input_heap + MAX(guess, 2 * parse->heap_needed));
}

static void begin_with_head(struct probe_attempt *attempt)
{
    uint64_t length = MIN(file_size(file_of(attempt)), HEAD_SIZE);

    *attempt->present = (struct format_range){0, length};
    attempt->present_count = length > 0;
    attempt->piece_count = 0;
    add_piece(attempt, 0, length);
    claim_and_fetch(attempt, length);
}

/* Frees the bytes too: if probes kept them while they waited, they could fill the budget. */
static void wait_for_heap(struct probe_attempt *attempt)
{
    struct file *file = file_of(attempt);
    struct parse *parse = &attempt->parse;

    if (file->needs_whole_parse)
        file->heap_to_parse = MAX(file->heap_to_parse, parse->heap_needed);
    if (parse->input_heap + parse->heap_needed > heap_budget_largest_claim(&attempt->io->heap)) {
        refuse_for_now(attempt);
        return;
    }
    free_bytes(attempt);
    attempt->rounds = 0;
    begin_with_head(attempt);
}

static void fetch_missing(struct probe_attempt *attempt, const struct format_result *result)
{
    struct file *file = file_of(attempt);

    if (!map_whole_file(attempt)) {
        finish(attempt, -ENOMEM);
        return;
    }

    uint64_t bytes = plan(attempt, result);
    file->needs_whole_parse = bytes > file_size(file) / 2;
    if (file->needs_whole_parse && !attempt->may_fetch_all)
        finish(attempt, -EFBIG);
    else if (attempt->piece_count && ++attempt->rounds <= MAX_ROUNDS)
        claim_and_fetch(attempt, bytes);
    else
        succeed(attempt, new_refusal(TABLE_UNKNOWN, "its structure is too scattered to read "
                                                    "unless the file is cached"));
}

static void on_parsed(struct parse *parse)
{
    struct probe_attempt *attempt = container_of(parse, struct probe_attempt, parse);
    const struct file *file = file_of(attempt);
    struct format_result result = parse->result;

    if (parse->status == -EAGAIN) {
        fetch_missing(attempt, &result);
        free(result.missing);
    } else if (parse->status == -ENOBUFS) {
        wait_for_heap(attempt);
    } else if (parse->status < 0) {
        finish(attempt, parse->status);
    } else {
        /* A refusal is not saved, because a later daemon may be able to parse the file. */
        if (file->needs_whole_parse && !result.table->refusal)
            attempt->save.table = result.table;
        if (attempt->present->length == file_size(file))
            attempt->save.bytes = attempt->bytes;
        succeed(attempt, heap_table_new(result.table, &parse->claim));
    }
}

static void on_loaded(struct disk_table_load *load)
{
    struct probe_attempt *attempt = container_of(load, struct probe_attempt, load);

    file_of(attempt)->needs_whole_parse = true;
    if (load->table)
        succeed(attempt, load->table);
    else
        begin_with_head(attempt);
}

static struct probe_attempt *begin(struct io *io, const struct file_access *access)
{
    struct probe_attempt *attempt = alloc_one(struct probe_attempt);

    attempt->io = io;
    attempt->access = file_access_copy(access);
    attempt->began_ns = clock_wall_ns();
    attempt->bytes = attempt->head;
    attempt->present = alloc_one(struct format_range);
    attempt->parse.heap_needed = access->file->heap_to_parse;
    attempt->load.done = on_loaded;
    attempt->save = (struct disk_table_save){.access = &attempt->access, .done = free_attempt};
    list_init(&attempt->probes);
    if (!disk_table_load(io, access->file, &attempt->load))
        begin_with_head(attempt);
    return attempt;
}

void probe_start(struct io *io, struct probe *probe)
{
    struct file *file = probe->access->file;

    if (!file->probe)
        file->probe = begin(io, probe->access);
    file->probe->may_fetch_all |= probe->may_fetch_all;
    list_append(&file->probe->probes, &probe->link);
}
