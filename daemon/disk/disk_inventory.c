#include "daemon/disk/disk_inventory.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/statvfs.h>

#include "daemon/common/alloc.h"
#include "proto/clock.h"

static const int64_t IDLE_NS = 3600 * 1000000000LL;

struct deletion {
    struct task task;
    struct disk_inventory *inventory;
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

/*
 * If `whole`, finds the file's complete copy, of any version. Otherwise finds a copy of this
 * version that is being written.
 */
static struct disk_entry *find(const struct disk_inventory *inventory,
                               const struct file_version *version, bool whole)
{
    for (struct map_link *link = map_first(&inventory->by_id, hash_of(&version->id)); link;
         link = map_next(link)) {
        struct disk_entry *entry = container_of(link, struct disk_entry, by_id);

        if (entry->whole == whole && file_id_equal(&entry->file.version.id, &version->id) &&
            (whole || file_version_equal(&entry->file.version, version)))
            return entry;
    }
    return NULL;
}

struct disk_entry *disk_inventory_find(const struct disk_inventory *inventory,
                                       const struct file_version *version)
{
    struct disk_entry *entry = find(inventory, version, true);

    return entry && file_version_equal(&entry->file.version, version) ? entry : NULL;
}

struct disk_entry *disk_inventory_find_any_version(const struct disk_inventory *inventory,
                                                   const struct file_version *version)
{
    return find(inventory, version, true);
}

static void delete_files(struct task *task)
{
    struct deletion *deletion = container_of(task, struct deletion, task);

    for (struct disk_entry *entry;
         (entry = list_pop(&deletion->entries, struct disk_entry, link));) {
        disk_file_delete(deletion->inventory->directory, entry->file.serial);
        deletion->inventory->pending_space -= space_of(entry);
        free(entry);
    }
}

static void free_deletion(struct task *task)
{
    free(container_of(task, struct deletion, task));
}

/* Takes ownership of the entries. Their space must already be counted in `pending_space`. */
static void delete_later(struct disk_inventory *inventory, struct list *entries)
{
    if (list_is_empty(entries))
        return;

    struct deletion *deletion = alloc_one(struct deletion);
    deletion->task = (struct task){.run = delete_files, .done = free_deletion};
    deletion->inventory = inventory;
    list_init(&deletion->entries);
    list_splice(&deletion->entries, entries);
    pool_submit(inventory->deleters, &deletion->task, PRIORITY_URGENT);
}

static void take_for_deletion(struct disk_inventory *inventory, struct disk_entry *entry,
                              struct list *to_delete)
{
    if (entry->whole) {
        inventory->used -= (uint64_t)space_of(entry);
        inventory->files -= !disk_entry_is_table(entry);
    } else {
        inventory->writing -= (uint64_t)space_of(entry);
    }
    inventory->pending_space += space_of(entry);
    map_remove(&inventory->by_id, &entry->by_id);
    list_remove(&entry->link);
    list_append(to_delete, &entry->link);
}

void disk_inventory_drop(struct disk_inventory *inventory, struct disk_entry *entry)
{
    struct list to_delete;

    list_init(&to_delete);
    if (entry)
        take_for_deletion(inventory, entry, &to_delete);
    delete_later(inventory, &to_delete);
}

uint64_t disk_inventory_drop_if(struct disk_inventory *inventory,
                                bool (*chosen)(void *context, const char *path, uid_t owner),
                                void *context)
{
    struct list to_delete;
    uint64_t bytes = 0;

    list_init(&to_delete);
    list_for_each (entry, &inventory->copies, struct disk_entry, link) {
        if (chosen(context, entry->path, entry->owner)) {
            bytes += disk_entry_is_table(entry) ? 0 : entry->file.version.size;
            take_for_deletion(inventory, entry, &to_delete);
        }
    }
    delete_later(inventory, &to_delete);
    return bytes;
}

void disk_inventory_touch(struct disk_inventory *inventory, struct disk_entry *entry)
{
    entry->used_ns = clock_wall_ns();
    list_remove(&entry->link);
    list_append(&inventory->copies, &entry->link);
}

void disk_inventory_publish(struct disk_inventory *inventory, struct disk_entry *entry)
{
    disk_inventory_drop(inventory, find(inventory, &entry->file.version, true));
    entry->whole = true;
    list_append(&inventory->copies, &entry->link);
    inventory->writing -= (uint64_t)space_of(entry);
    inventory->used += (uint64_t)space_of(entry);
    inventory->files += !disk_entry_is_table(entry);
}

/* How much more may be stored. Negative when there is already too much. */
static int64_t available_space(const struct disk_inventory *inventory)
{
    int64_t allowed = (int64_t)(inventory->capacity - inventory->used - inventory->writing);
    struct statvfs space;

    /* This does not block: a local file system answers from counters in memory. */
    if (fstatvfs(inventory->directory, &space) != 0 || (space.f_files && !space.f_favail))
        return 0;

    int64_t free_space =
        (int64_t)(space.f_bavail * space.f_frsize - inventory->reserve) + inventory->pending_space;
    return free_space < allowed ? free_space : allowed;
}

/*
 * Deletes copies that were last used before `before_ns`, oldest first, until `wanted` bytes are
 * free. Returns how many bytes are still needed.
 */
static int64_t free_oldest(struct disk_inventory *inventory, int64_t wanted, int64_t before_ns)
{
    struct list to_delete;

    list_init(&to_delete);
    list_for_each (entry, &inventory->copies, struct disk_entry, link) {
        if (wanted <= 0 || entry->used_ns >= before_ns)
            break;
        wanted -= space_of(entry);
        take_for_deletion(inventory, entry, &to_delete);
    }
    delete_later(inventory, &to_delete);
    return wanted;
}

static void add_entry(struct disk_inventory *inventory, struct disk_entry *entry)
{
    map_insert(&inventory->by_id, &entry->by_id, hash_of(&entry->file.version.id));
    inventory->writing += (uint64_t)space_of(entry);
}

struct disk_entry *disk_inventory_admit(struct disk_inventory *inventory,
                                        const struct file_version *version, const char *path,
                                        uid_t owner)
{
    if (disk_inventory_find(inventory, version) || find(inventory, version, false))
        return NULL;
    disk_inventory_drop(inventory, find(inventory, version, true));
    if (version->size > inventory->capacity)
        return NULL;

    int64_t lacking = (int64_t)disk_file_size(version->size) - available_space(inventory);
    if (lacking > (int64_t)inventory->used ||
        free_oldest(inventory, lacking, clock_wall_ns() - IDLE_NS) > 0)
        return NULL;

    struct disk_entry *entry =
        disk_entry_new(&(struct disk_file){inventory->next_serial++, *version}, path, owner);
    add_entry(inventory, entry);
    inventory->pending_space -= space_of(entry);
    return entry;
}

void disk_inventory_end_pending(struct disk_inventory *inventory, const struct disk_entry *entry)
{
    inventory->pending_space += space_of(entry);
}

int disk_inventory_load(struct disk_inventory *inventory)
{
    struct list found, leftovers;

    list_init(&found);
    list_init(&leftovers);
    int status =
        disk_catalog_load(inventory->directory, &found, &leftovers, &inventory->next_serial);
    for (struct disk_entry *entry; (entry = list_pop(&found, struct disk_entry, link));) {
        add_entry(inventory, entry);
        disk_inventory_publish(inventory, entry);
    }
    delete_later(inventory, &leftovers);
    free_oldest(inventory, (int64_t)(inventory->used - inventory->capacity), INT64_MAX);
    return status;
}

void disk_inventory_clear(struct disk_inventory *inventory)
{
    assert(!inventory->writing);
    for (struct disk_entry *entry;
         (entry = list_pop(&inventory->copies, struct disk_entry, link));) {
        map_remove(&inventory->by_id, &entry->by_id);
        free(entry);
    }
}
