/*
 * The table of a file that is not resident. Replies share it, and the file keeps it for a while.
 *
 * A pickle's table holds its arrays, and making it again costs a fetch of the whole file. A job
 * opens a file several times for one batch, and its ranks open it together. So every table is kept
 * for some seconds after its last use, unless the heap budget needs its memory.
 */
#pragma once

#include "daemon/base/heap_budget.h"
#include "daemon/base/list.h"
#include "proto/table.h"

struct file;

struct heap_table {
    struct table *table;

    /* Private. */
    unsigned references;
    struct heap_claim claim;
    struct file *file; /* that keeps it, or NULL */
    struct list link;
    double used_at;
};

/* The kept tables, except those so small that they count as bookkeeping. */
struct heap_tables {
    struct list by_use; /* least recently used first */
    uint64_t bytes;
};

/* Takes `table`, and the part of `claim` that covers it. `claim` may hold nothing. */
struct heap_table *heap_table_new(struct table *table, struct heap_claim *claim);

/* Returns a new reference, and counts as a use. */
struct heap_table *heap_table_ref(struct heap_table *table);
void heap_table_unref(struct heap_table *table);

/* Sets `file->table`, unless the file has one or is resident. */
void heap_table_keep(struct heap_table *table, struct file *file);
void heap_table_forget(struct file *file);

/* Forgets the least recently used table. Returns false if there is none. */
bool heap_tables_forget_oldest(struct heap_tables *tables);

/* Forgets tables that have been idle, and those that take too much of the budget. */
void heap_tables_trim(struct heap_tables *tables, const struct heap_budget *budget);
