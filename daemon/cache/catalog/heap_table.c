#include "daemon/cache/catalog/heap_table.h"

#include <stdlib.h>

#include "daemon/cache/catalog/file.h"
#include "daemon/common/alloc.h"

/* docs/guarantees.md states these. */
enum {
    SMALL_TABLE = 384,
    MAX_IDLE_BYTES = 64 << 20,
    MAX_BYTES = 1 << 30,
};
static const double IDLE_SECONDS = 10;

static bool is_small(const struct heap_table *table)
{
    return table->table->size <= SMALL_TABLE;
}

struct heap_table *heap_table_new(struct table *table, struct heap_claim *claim)
{
    struct heap_table *new = alloc_one(struct heap_table);

    new->table = table;
    new->references = 1;
    list_init(&new->link);
    if (!is_small(new))
        heap_claim_keep(claim, table->size, &new->claim);
    return new;
}

struct heap_table *heap_table_ref(struct heap_table *table)
{
    if (table->file && !is_small(table)) {
        list_remove(&table->link);
        list_append(&table->file->catalog->tables.by_use, &table->link);
        table->used_at = clock_now();
    }
    table->references++;
    return table;
}

void heap_table_unref(struct heap_table *table)
{
    if (!table || --table->references)
        return;
    free(table->table);
    heap_claim_release(&table->claim);
    free(table);
}

void heap_table_keep(struct heap_table *table, struct file *file)
{
    if (file->table || file->segment)
        return;
    table->file = file;
    file->table = heap_table_ref(table);
    file->catalog->tables.bytes += table->claim.bytes;
}

void heap_table_forget(struct file *file)
{
    struct heap_table *table = file->table;

    if (!table)
        return;
    file->catalog->tables.bytes -= table->claim.bytes;
    file->table = NULL;
    table->file = NULL;
    list_remove(&table->link);
    heap_table_unref(table);
}

bool heap_tables_forget_oldest(struct heap_tables *tables)
{
    struct heap_table *oldest = list_first(&tables->by_use, struct heap_table, link);

    if (oldest)
        heap_table_forget(oldest->file);
    return oldest;
}

void heap_tables_trim(struct heap_tables *tables, const struct heap_budget *budget)
{
    uint64_t most = MIN(budget->limit / 4, MAX_BYTES);

    for (struct heap_table *oldest;
         (oldest = list_first(&tables->by_use, struct heap_table, link));) {
        bool is_idle = clock_now() - oldest->used_at > IDLE_SECONDS;
        bool is_alone = oldest->link.next == &tables->by_use;

        if (is_idle ? tables->bytes <= MIN(most, MAX_IDLE_BYTES)
                    : tables->bytes <= most || is_alone)
            return;
        heap_table_forget(oldest->file);
    }
}
