#include "daemon/arena/segment.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/arena/spare_segment.h"
#include "daemon/base/pool.h"
#include "daemon/common/alloc.h"
#include "proto/table.h"

enum {
    /*
     * A file of this size or more starts at a multiple of the disk block size, so that the disk
     * tier can read it into place with O_DIRECT.
     */
    DIRECT_FILE_SIZE = 256 << 10,
    DIRECT_ALIGNMENT = 4096,
    PREFAULT_SIZE = 32 << 10, /* faulting this in is faster than asking a worker to */
    /* Only a segment of this many huge pages grows by them, so it wastes little of its memory. */
    MIN_HUGE_PAGES = 8,
};

/* The unit in which the segment's memory is allocated and charged. */
static uint64_t granule(const struct segment *segment)
{
    return segment->paging == PAGING_HUGE ? huge_page_size() : page_size();
}

static bool is_large(uint64_t size)
{
    return size >= MIN_HUGE_PAGES * huge_page_size();
}

static uint64_t blocks_charge(const struct segment *segment)
{
    return roundup(segment->end, granule(segment));
}

uint64_t segment_charge(const struct segment *segment)
{
    return blocks_charge(segment) +
           (segment->standalone ? standalone_charge(segment->standalone) : 0);
}

uint64_t segment_rest_of_page(const struct segment *segment)
{
    return blocks_charge(segment) - segment->end;
}

uint64_t segment_overhead(const struct arena *arena, uint64_t capacity)
{
    bool may_be_huge = arena->huge_pages == HUGE_PAGES_BY_FAULT && is_large(capacity);

    return SEGMENT_ALIGNMENT + (may_be_huge ? huge_page_size() : page_size());
}

/*
 * Allocates whole granules. So a segment has the memory that it is charged for, even where the
 * kernel found no huge page.
 */
static int fault_in(struct segment *segment, uint64_t from, uint64_t to)
{
    from -= from % granule(segment);
    to = roundup(to, granule(segment));
    return pages_fault_in(segment_at(segment, from), to - from, PAGE_WRITE) ? 0 : -ENOSPC;
}

static struct segment *segment_new(struct arena *arena, const struct segment_memory *memory)
{
    struct segment *segment = alloc_one(struct segment);

    segment->arena = arena;
    segment->shm = memory->shm;
    segment->id = memory->id;
    segment->paging = memory->paging;
    segment->references = 1;
    arena->segment_count++;
    arena_mark_live(arena, segment->id);
    return segment;
}

static void extend(struct segment *segment, uint64_t end)
{
    segment->arena->used -= segment_charge(segment);
    segment->end = end;
    segment->arena->used += segment_charge(segment);
}

bool segment_prepare(struct arena *arena, uint64_t size, uint64_t expected)
{
    size = roundup(size + SEGMENT_ALIGNMENT, huge_page_size());
    return spare_segment_is_ready(arena, size, is_large(expected));
}

int segment_create(struct arena *arena, struct segment **segment, struct error *error)
{
    struct segment_memory memory;

    if (!arena_can_map_more(arena))
        return error_set(error, -ENOSPC, "there are too many segments: raise vm.max_map_count");
    if (spare_segment_take(arena, &memory, error) < 0)
        return error->code;

    struct segment *new = segment_new(arena, &memory);
    if (fault_in(new, 0, SEGMENT_ALIGNMENT) < 0) {
        segment_retire(new);
        return error_set(error, -ENOSPC, "there is no memory for a segment");
    }
    *(struct segment_header *)new->shm.base =
        (struct segment_header){SEGMENT_MAGIC, SEGMENT_FORMAT, new->id, new->paging};
    extend(new, SEGMENT_ALIGNMENT);
    *segment = new;
    return 0;
}

/* Uses pread(), because reading a hole through a mapping would allocate memory for it. */
static uint64_t find_end(int fd, uint64_t size)
{
    uint64_t end = SEGMENT_ALIGNMENT;
    uint64_t length;

    while (pread(fd, &length, sizeof length, (off_t)end) == sizeof length && length &&
           length % SEGMENT_ALIGNMENT == 0 && length <= size - end)
        end += length;
    return end;
}

int segment_adopt(struct arena *arena, uint32_t id, int fd, struct segment **segment,
                  struct error *error)
{
    struct segment_header header;
    struct stat status;
    struct shm shm;

    if (fstat(fd, &status) < 0 || pread(fd, &header, sizeof header, 0) != sizeof header ||
        header.magic != SEGMENT_MAGIC || header.id != id) {
        close(fd);
        return error_set(error, -EBADMSG, "segment %u is damaged or was never begun", id);
    }
    if (header.format > SEGMENT_FORMAT) {
        close(fd);
        return error_set(error, -EPROTO,
                         "segment %u is in format %u, from a newer featurecached; this one reads "
                         "format %d, and has left it alone",
                         id, header.format, SEGMENT_FORMAT);
    }
    if (shm_map(fd, (uint64_t)status.st_size, PROT_READ, &shm, error) < 0)
        return error->code;
    shm_advise(&shm, header.paging);
    *segment = segment_new(arena, &(struct segment_memory){id, header.paging, shm});
    extend(*segment, find_end(fd, shm.size));
    return 0;
}

void segment_adopt_bytes(struct arena *arena, struct segment *segment, int fd)
{
    struct standalone *standalone = standalone_adopt(arena, fd);

    if (segment && !segment->standalone) {
        segment->standalone = standalone;
    } else if (standalone) {
        standalone_retire(standalone);
        shm_clear(&standalone->shm);
        standalone_free(standalone);
    }
}

void segment_retire(struct segment *segment)
{
    if (segment->standalone)
        standalone_retire(segment->standalone);
    arena_retire(segment->arena, segment->id, segment->shm.fd, blocks_charge(segment));
    segment_unref(segment);
}

struct segment *segment_ref(struct segment *segment)
{
    segment->references++;
    return segment;
}

static void drop_page_tables(const struct segment *segment)
{
    const struct standalone *standalone = segment->standalone;

    madvise(segment->shm.base, blocks_charge(segment), MADV_DONTNEED);
    if (standalone && standalone->shm.base)
        madvise(standalone->shm.base, standalone->shm.size, MADV_DONTNEED);
}

static void run_close(struct task *task)
{
    struct segment *segment = container_of(task, struct segment, task);

    /* munmap() would also drop them, but it would hold the lock that every page fault needs. */
    drop_page_tables(segment);
    shm_clear(&segment->shm);
    if (segment->standalone)
        shm_clear(&segment->standalone->shm);
}

static void on_closed(struct task *task)
{
    struct segment *segment = container_of(task, struct segment, task);

    segment->arena->segment_count--;
    standalone_free(segment->standalone);
    free(segment);
}

void segment_unref(struct segment *segment)
{
    if (!segment || --segment->references)
        return;
    segment->task = (struct task){.run = run_close, .done = on_closed};
    pool_submit(segment->arena->pages, &segment->task, PRIORITY_URGENT);
}

static void run_drop_page_tables(struct task *task)
{
    drop_page_tables(container_of(task, struct segment, task));
}

static void on_page_tables_dropped(struct task *task)
{
    segment_unref(container_of(task, struct segment, task));
}

void segment_finish_writing(struct segment *segment)
{
    segment_ref(segment)->task =
        (struct task){.run = run_drop_page_tables, .done = on_page_tables_dropped};
    pool_submit(segment->arena->pages, &segment->task, PRIORITY_URGENT);
}

static uint64_t bytes_alignment(uint64_t file_size)
{
    return file_size >= DIRECT_FILE_SIZE ? DIRECT_ALIGNMENT : SEGMENT_ALIGNMENT;
}

/* The part of a record before its bytes. */
static uint64_t record_head_size(const char *path)
{
    return record_attributes_offset(path) + sizeof(struct file_attributes);
}

uint64_t segment_record_bound(const char *path, uint64_t file_size)
{
    return record_head_size(path) + bytes_alignment(file_size) +
           roundup(file_size, SEGMENT_ALIGNMENT);
}

uint64_t segment_table_bound(uint64_t table_size)
{
    return SEGMENT_ALIGNMENT + roundup(table_size, SEGMENT_ALIGNMENT);
}

/*
 * The first huge page that writing at `offset` may complete. The search starts at the record's
 * header, which can be at the end of the previous huge page.
 */
static uint64_t first_huge_page(uint64_t offset)
{
    uint64_t head = offset - MIN(offset % SEGMENT_STANDALONE_OFFSET, DIRECT_ALIGNMENT);

    return head - head % huge_page_size();
}

/* A block that completes a huge page is never prefaulted: a worker must collapse that page. */
bool segment_is_prefaulted(uint64_t offset, uint64_t length)
{
    return length <= PREFAULT_SIZE && offset + length < first_huge_page(offset) + huge_page_size();
}

/* Appends a block whose header ends at `head_end` and whose contents end at `end`. */
static void *reserve(struct segment *segment, enum block_kind kind, uint64_t head_end, uint64_t end)
{
    uint64_t offset = segment->end;
    uint64_t needed = segment_is_prefaulted(head_end, end - head_end) ? end : head_end;

    end = roundup(end, SEGMENT_ALIGNMENT);
    if (end > segment->shm.size ||
        (needed > segment->faulted_end && fault_in(segment, offset, needed) < 0))
        return NULL;
    segment->faulted_end = roundup(needed, granule(segment));

    struct block *block = segment_at(segment, offset);
    block->kind = kind;
    block->length = end - offset;
    extend(segment, end);
    return block;
}

static void make_standalone(struct segment *segment, const struct record_contents *contents)
{
    struct segment_store *store = segment->arena->store;

    segment->standalone = standalone_new(
        segment->arena, &(struct label){segment->id, *contents->version, *contents->attributes});
    if (!segment_is_stored(segment))
        store->remove(store, segment_store_name(segment->id).text);
}

uint64_t segment_reserve_record(struct segment *segment, const struct record_contents *contents)
{
    uint64_t offset = segment->end;
    uint64_t size = contents->is_standalone ? 0 : contents->version->size;
    uint64_t bytes = roundup(offset + record_head_size(contents->path), bytes_alignment(size));
    struct record *record = reserve(segment, BLOCK_RECORD, bytes, bytes + size);

    if (!record)
        return 0;
    record->version = *contents->version;
    record->fetched_ns = contents->fetched_ns;
    record->bytes_offset = contents->is_standalone ? SEGMENT_STANDALONE_OFFSET : bytes;
    memcpy(record->path, contents->path, strlen(contents->path) + 1);
    memcpy(segment_at(segment, offset + record_attributes_offset(contents->path)),
           contents->attributes, sizeof *contents->attributes);
    if (contents->is_standalone)
        make_standalone(segment, contents);
    return offset;
}

uint64_t segment_reserve_table(struct segment *segment, uint64_t table_size)
{
    uint64_t table = segment->end + SEGMENT_ALIGNMENT;

    return reserve(segment, BLOCK_TABLE, table, table + table_size) ? table : 0;
}

/*
 * MADV_COLLAPSE makes a huge page whatever shmem_enabled says, if the range has one small page
 * already. It allocates on the NUMA node of that small page, so we choose a different small page in
 * each range. Each call first waits for the other CPUs to drain their page lists, which is slow, so
 * one call covers all the ranges.
 */
static void make_huge(struct segment *segment, uint64_t start, uint64_t end)
{
    for (uint64_t at = start; at < end; at += huge_page_size()) {
        uint64_t seed = at + at / huge_page_size() * page_size() % huge_page_size();

        if (fault_in(segment, seed, seed + 1) < 0)
            return;
    }
    if (start < end)
        madvise(segment_at(segment, start), end - start, HUGE_PAGES_COLLAPSE);
}

int segment_populate(struct segment *segment, uint64_t offset, uint64_t length)
{
    uint64_t end = offset + length;
    /*
     * Only huge pages that are reserved in full. Otherwise the segment would use more memory than
     * it is charged for.
     */
    uint64_t reserved = segment->end;

    if (offset >= SEGMENT_STANDALONE_OFFSET) {
        if (standalone_create(segment->standalone) < 0)
            return -ENOSPC;
        reserved = SEGMENT_STANDALONE_OFFSET + segment->standalone->shm.size;
    }
    reserved -= reserved % huge_page_size();
    if (segment->paging == PAGING_COLLAPSED)
        make_huge(segment, first_huge_page(offset), MIN(roundup(end, huge_page_size()), reserved));
    return fault_in(segment, offset, end);
}

static bool has_its_bytes(const struct segment *segment, const struct record *record, uint64_t path,
                          uint64_t end)
{
    if (segment->standalone)
        return record->bytes_offset == SEGMENT_STANDALONE_OFFSET &&
               record->version.size == segment->standalone->shm.size;
    return record->bytes_offset > path && record->bytes_offset <= end &&
           record->version.size <= end - record->bytes_offset;
}

bool segment_record_is_valid(const struct segment *segment, uint64_t offset)
{
    const struct record *record = segment_at(segment, offset);
    uint64_t path = offset + offsetof(struct record, path);
    uint64_t end = offset + record->block.length;

    if (!record->block.committed || end <= path || !has_its_bytes(segment, record, path, end))
        return false;
    if (record->table_offset % SEGMENT_ALIGNMENT || record->table_offset >= segment->end)
        return false;

    const struct table *table = segment_at(segment, record->table_offset);
    return table->size <= segment->end - record->table_offset && record->path[0] == '/' &&
           memchr(record->path, '\0', MIN(record->bytes_offset, end) - path);
}

static uint64_t next_block(const struct segment *segment, uint64_t offset)
{
    const struct block *block = segment_at(segment, offset);

    return offset ? offset + block->length : SEGMENT_ALIGNMENT;
}

uint64_t segment_next_record(const struct segment *segment, uint64_t offset)
{
    while ((offset = next_block(segment, offset)) < segment->end)
        if (((const struct block *)segment_at(segment, offset))->kind == BLOCK_RECORD)
            return offset;
    return 0;
}
