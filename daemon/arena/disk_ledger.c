#include "daemon/arena/disk_ledger.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/statvfs.h>

#include "daemon/common/alloc.h"
#include "proto/clock.h"

static const int64_t IDLE_NS = 3600 * 1000000000LL;

struct deletion {
    struct task task;
    struct disk_ledger *ledger;
    struct list entries;
};

static int64_t space_of(const struct disk_entry *entry)
{
    return (int64_t)disk_file_size(entry->file.version.size);
}

static uint64_t hash_of(const struct file_id *id)
{
    return map_hash(id, sizeof *id, 0);
}

/* The one whole copy of that file, whatever its version, or one being written of this version. */
static struct disk_entry *find(const struct disk_ledger *ledger, const struct file_version *version,
                               bool whole)
{
    for (struct map_link *link = map_first(&ledger->by_id, hash_of(&version->id)); link;
         link = map_next(link)) {
        struct disk_entry *entry = container_of(link, struct disk_entry, by_id);

        if (entry->whole == whole && file_id_equal(&entry->file.version.id, &version->id) &&
            (whole || file_version_equal(&entry->file.version, version)))
            return entry;
    }
    return NULL;
}

struct disk_entry *disk_ledger_find(const struct disk_ledger *ledger,
                                    const struct file_version *version)
{
    struct disk_entry *entry = find(ledger, version, true);

    return entry && file_version_equal(&entry->file.version, version) ? entry : NULL;
}

static void delete_files(struct task *task)
{
    struct deletion *deletion = container_of(task, struct deletion, task);

    for (struct disk_entry *entry;
         (entry = list_pop(&deletion->entries, struct disk_entry, link));) {
        disk_file_delete(deletion->ledger->directory, entry->file.serial);
        deletion->ledger->pending_space -= space_of(entry);
        free(entry);
    }
}

static void free_deletion(struct task *task)
{
    free(container_of(task, struct deletion, task));
}

/* Takes the entries, whose space has been added to `pending_space`. */
static void delete_later(struct disk_ledger *ledger, struct list *entries)
{
    if (list_is_empty(entries))
        return;

    struct deletion *deletion = alloc_one(struct deletion);
    deletion->task = (struct task){.run = delete_files, .done = free_deletion};
    deletion->ledger = ledger;
    list_init(&deletion->entries);
    list_splice(&deletion->entries, entries);
    pool_submit(ledger->deleters, &deletion->task);
}

static void condemn(struct disk_ledger *ledger, struct disk_entry *entry, struct list *condemned)
{
    if (entry->whole) {
        ledger->used -= (uint64_t)space_of(entry);
        ledger->files--;
    } else {
        ledger->writing -= (uint64_t)space_of(entry);
    }
    ledger->pending_space += space_of(entry);
    map_remove(&ledger->by_id, &entry->by_id);
    list_remove(&entry->link);
    list_append(condemned, &entry->link);
}

void disk_ledger_drop(struct disk_ledger *ledger, struct disk_entry *entry)
{
    struct list condemned;

    list_init(&condemned);
    if (entry)
        condemn(ledger, entry, &condemned);
    delete_later(ledger, &condemned);
}

uint64_t disk_ledger_drop_if(struct disk_ledger *ledger,
                             bool (*chosen)(void *context, const char *path, uid_t owner),
                             void *context)
{
    struct list condemned;
    uint64_t bytes = 0;

    list_init(&condemned);
    list_for_each (entry, &ledger->copies, struct disk_entry, link) {
        if (chosen(context, entry->path, entry->owner)) {
            bytes += entry->file.version.size;
            condemn(ledger, entry, &condemned);
        }
    }
    delete_later(ledger, &condemned);
    return bytes;
}

void disk_ledger_touch(struct disk_ledger *ledger, struct disk_entry *entry)
{
    entry->used_ns = clock_wall_ns();
    list_remove(&entry->link);
    list_append(&ledger->copies, &entry->link);
}

void disk_ledger_publish(struct disk_ledger *ledger, struct disk_entry *entry)
{
    disk_ledger_drop(ledger, find(ledger, &entry->file.version, true));
    entry->whole = true;
    list_append(&ledger->copies, &entry->link);
    ledger->writing -= (uint64_t)space_of(entry);
    ledger->used += (uint64_t)space_of(entry);
    ledger->files++;
}

/* How much more may be stored. Negative when there is already too much. */
static int64_t room(const struct disk_ledger *ledger)
{
    int64_t allowed = (int64_t)(ledger->capacity - ledger->used - ledger->writing);
    struct statvfs space;

    /* A local file system answers from its counters, without touching the disk. */
    if (fstatvfs(ledger->directory, &space) != 0)
        return 0;

    int64_t free_space =
        (int64_t)(space.f_bavail * space.f_frsize - ledger->reserve) + ledger->pending_space;
    return free_space < allowed ? free_space : allowed;
}

/* Returns how much of `wanted` it could not free from copies last used before `before_ns`. */
static int64_t free_oldest(struct disk_ledger *ledger, int64_t wanted, int64_t before_ns)
{
    struct list condemned;

    list_init(&condemned);
    list_for_each (entry, &ledger->copies, struct disk_entry, link) {
        if (wanted <= 0 || entry->used_ns >= before_ns)
            break;
        wanted -= space_of(entry);
        condemn(ledger, entry, &condemned);
    }
    delete_later(ledger, &condemned);
    return wanted;
}

static void enter(struct disk_ledger *ledger, struct disk_entry *entry)
{
    map_insert(&ledger->by_id, &entry->by_id, hash_of(&entry->file.version.id));
    ledger->writing += (uint64_t)space_of(entry);
}

struct disk_entry *disk_ledger_admit(struct disk_ledger *ledger, const struct file_version *version,
                                     const char *path, uid_t owner)
{
    if (disk_ledger_find(ledger, version) || find(ledger, version, false))
        return NULL;
    disk_ledger_drop(ledger, find(ledger, version, true));
    if (version->size > ledger->capacity)
        return NULL;

    int64_t lacking = (int64_t)disk_file_size(version->size) - room(ledger);
    if (lacking > (int64_t)ledger->used ||
        free_oldest(ledger, lacking, clock_wall_ns() - IDLE_NS) > 0)
        return NULL;

    struct disk_entry *entry =
        disk_entry_new(&(struct disk_file){ledger->next_serial++, *version}, path, owner);
    enter(ledger, entry);
    ledger->pending_space -= space_of(entry);
    return entry;
}

void disk_ledger_settle(struct disk_ledger *ledger, const struct disk_entry *entry)
{
    ledger->pending_space += space_of(entry);
}

int disk_ledger_load(struct disk_ledger *ledger)
{
    struct list found, leftovers;

    list_init(&found);
    list_init(&leftovers);
    int status = disk_catalog_load(ledger->directory, &found, &leftovers, &ledger->next_serial);
    for (struct disk_entry *entry; (entry = list_pop(&found, struct disk_entry, link));) {
        enter(ledger, entry);
        disk_ledger_publish(ledger, entry);
    }
    delete_later(ledger, &leftovers);
    free_oldest(ledger, (int64_t)(ledger->used - ledger->capacity), INT64_MAX);
    return status;
}

void disk_ledger_clear(struct disk_ledger *ledger)
{
    assert(!ledger->writing);
    for (struct disk_entry *entry; (entry = list_pop(&ledger->copies, struct disk_entry, link));) {
        map_remove(&ledger->by_id, &entry->by_id);
        free(entry);
    }
}
