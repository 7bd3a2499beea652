#include "daemon/arena/fd_store.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <systemd/sd-daemon.h>

#include "daemon/base/list.h"
#include "daemon/base/log.h"
#include "daemon/base/map.h"
#include "daemon/common/alloc.h"

static const char DIGITS[] = "0123456789abcdefghijklmnopqrstuv";

enum { BASE = sizeof DIGITS - 1, ALIAS_LENGTH = 3 };

_Static_assert(FD_STORE_MAX_COUNT <= BASE * BASE * BASE, "every slot has an alias");

struct stored_name {
    struct map_link link;
    size_t slot;
    char text[];
};

struct fd_store {
    /* Held while a message is sent, so that systemd drops an alias before it gets it again. */
    pthread_mutex_t lock;
    struct map names;
    size_t first_free; /* no slot before this one is free */
    bool has_been_full;
    struct stored_name *slots[FD_STORE_MAX_COUNT];
};

struct alias {
    char text[ALIAS_LENGTH + 1];
};

static struct alias alias_of(size_t slot)
{
    return (struct alias){
        {DIGITS[slot / BASE / BASE], DIGITS[slot / BASE % BASE], DIGITS[slot % BASE]}};
}

int fd_store_send(const char *name, int fd)
{
    char *message = alloc_printf("FDSTORE=1\nFDPOLL=0\nFDNAME=%s", name);
    int status = sd_pid_notify_with_fds(0, 0, message, &fd, 1);

    free(message);
    return MIN(status, 0);
}

int fd_store_withdraw(const char *name)
{
    int status = sd_notifyf(0, "FDSTOREREMOVE=1\nFDNAME=%s", name);

    return MIN(status, 0);
}

static uint64_t hash_of(const char *name)
{
    return map_hash(name, strlen(name), 0);
}

static void take_slot(struct fd_store *store, size_t slot, const char *name)
{
    struct stored_name *stored = alloc_zeroed(1, sizeof *stored + strlen(name) + 1);

    stored->slot = slot;
    memcpy(stored->text, name, strlen(name) + 1);
    store->slots[slot] = stored;
    map_insert(&store->names, &stored->link, hash_of(name));
}

static void free_slot(struct fd_store *store, size_t slot)
{
    map_remove(&store->names, &store->slots[slot]->link);
    free(store->slots[slot]);
    store->slots[slot] = NULL;
    store->first_free = MIN(store->first_free, slot);
}

static void add(struct fd_store *store, const char *name, int fd)
{
    while (store->first_free < FD_STORE_MAX_COUNT && store->slots[store->first_free])
        store->first_free++;
    if (store->first_free == FD_STORE_MAX_COUNT) {
        if (!store->has_been_full)
            log_warning("systemd can keep only %d segments, so those beyond that number will not "
                        "survive a restart; --arena-dir has no such limit",
                        FD_STORE_MAX_COUNT);
        store->has_been_full = true;
        return;
    }

    int status = fd_store_send(alias_of(store->first_free).text, fd);
    if (status < 0)
        log_warning("%s will not survive a restart: %s", name, strerror(-status));
    else
        take_slot(store, store->first_free, name);
}

void fd_store_add(struct fd_store *store, const char *name, int fd)
{
    if (!getenv("NOTIFY_SOCKET"))
        return;
    pthread_mutex_lock(&store->lock);
    add(store, name, fd);
    pthread_mutex_unlock(&store->lock);
}

static const struct stored_name *find(const struct fd_store *store, const char *name)
{
    for (struct map_link *link = map_first(&store->names, hash_of(name)); link;
         link = map_next(link)) {
        const struct stored_name *stored = container_of(link, struct stored_name, link);

        if (strcmp(stored->text, name) == 0)
            return stored;
    }
    return NULL;
}

/* If systemd cannot be told, it still has the alias, so the slot stays taken. */
void fd_store_remove(struct fd_store *store, const char *name)
{
    pthread_mutex_lock(&store->lock);
    const struct stored_name *stored = find(store, name);
    if (stored && fd_store_withdraw(alias_of(stored->slot).text) == 0)
        free_slot(store, stored->slot);
    pthread_mutex_unlock(&store->lock);
}

bool fd_store_inherit(struct fd_store *store, const char *name, const char *alias)
{
    size_t slot = strtoul(alias, NULL, BASE);

    if (slot >= FD_STORE_MAX_COUNT || strcmp(alias, alias_of(slot).text) != 0)
        return false;
    if (!store->slots[slot])
        take_slot(store, slot, name);
    return true;
}

struct fd_store *fd_store_new(void)
{
    struct fd_store *store = alloc_one(struct fd_store);

    pthread_mutex_init(&store->lock, NULL);
    return store;
}

void fd_store_free(struct fd_store *store)
{
    for (size_t slot = 0; slot < FD_STORE_MAX_COUNT; slot++)
        if (store->slots[slot])
            free_slot(store, slot);
    free(store);
}
