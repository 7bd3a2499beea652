#include "daemon/arena/standalone.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/common/alloc.h"
#include "proto/fd.h"
#include "proto/pages.h"

enum {
    /* A client needs one mapping for each, so this leaves it half of the default limit. */
    MAX_COUNT = 32768,
    OTHER_MAPPINGS = 8192, /* for ordinary segments, sessions and the heap */
};

/* Half of the fds are left for ordinary segments, clients and sources. */
size_t standalone_find_limit(size_t mappings)
{
    struct rlimit fds = {0};

    getrlimit(RLIMIT_NOFILE, &fds);
    mappings -= MIN(mappings, OTHER_MAPPINGS);
    return MIN(MIN(fds.rlim_cur / 2, mappings) / 2, MAX_COUNT);
}

uint64_t standalone_charge(const struct standalone *standalone)
{
    return roundup(standalone->label.version.size, page_size());
}

static struct standalone *make(struct arena *arena, const struct label *label, bool is_stored)
{
    struct standalone *standalone = alloc_one(struct standalone);

    *standalone = (struct standalone){.arena = arena,
                                      .label = *label,
                                      .is_stored = is_stored,
                                      .huge_pages = arena->huge_pages,
                                      .lock = PTHREAD_MUTEX_INITIALIZER};
    arena->standalone_count++;
    arena->standalone_stored += is_stored;
    arena->used += standalone_charge(standalone);
    return standalone;
}

struct standalone *standalone_new(struct arena *arena, const struct label *label)
{
    return make(arena, label, arena->standalone_stored < STANDALONE_MAX_STORED);
}

/*
 * The end of the file does not fill a huge page. Once it has small pages, it cannot get a huge one.
 * If they cannot be had, the fill fails when it comes to them.
 */
static void advise_paging(const struct standalone *standalone)
{
    const struct shm *shm = &standalone->shm;
    uint64_t end = shm->size % huge_page_size();

    if (standalone->huge_pages == HUGE_PAGES_BY_COLLAPSE)
        return;
    shm_advise(shm, PAGING_SMALL);
    if (standalone->huge_pages == HUGE_PAGES_BY_FAULT &&
        pages_fault_in((char *)shm->base + shm->size - end, end, PAGE_WRITE))
        shm_advise(shm, PAGING_HUGE);
}

static void create(struct standalone *standalone)
{
    struct segment_store *store = standalone->arena->store;
    struct label_name name = label_format(&standalone->label);
    uint64_t size = standalone->label.version.size;
    struct error error;

    int status = standalone->is_stored
                     ? store->create(store, name.text, size, &standalone->shm, &error)
                     : shm_create(name.text, size, SHM_DAEMON_WRITES, &standalone->shm, &error);
    if (status < 0) {
        log_warning("%s", error.text);
        return;
    }
    shm_interleave(&standalone->shm);
    advise_paging(standalone);
}

int standalone_create(struct standalone *standalone)
{
    pthread_mutex_lock(&standalone->lock);
    if (!standalone->shm.base)
        create(standalone);
    int status = standalone->shm.base ? 0 : -ENOSPC;
    pthread_mutex_unlock(&standalone->lock);
    return status;
}

struct standalone *standalone_adopt(struct arena *arena, int fd)
{
    struct label label;
    struct error error;
    struct stat status;
    struct shm shm;

    if (!label_read(fd, &label)) {
        close(fd);
        return NULL;
    }
    if (fstat(fd, &status) < 0 || (uint64_t)status.st_size != label.version.size) {
        close(fd);
    } else if (shm_map(fd, label.version.size, PROT_READ, &shm, &error) == 0) {
        struct standalone *standalone = make(arena, &label, true);

        standalone->shm = shm;
        standalone->may_be_open = true;
        return standalone;
    }
    arena->store->remove(arena->store, label_format(&label).text);
    return NULL;
}

/*
 * Each client's descriptor has a read lock on one byte, far past the end of the file. The lock
 * belongs to the open file description, so it lasts until the last duplicate and mapping are gone.
 */
static struct flock presence_lock(short type)
{
    return (struct flock){
        .l_type = type, .l_whence = SEEK_SET, .l_start = INT64_MAX - 1, .l_len = 1};
}

int standalone_open(struct standalone *standalone)
{
    struct flock lock = presence_lock(F_RDLCK);
    int fd = fd_reopen(standalone->shm.fd);

    if (fd >= 0 && fcntl(fd, F_OFD_SETLK, &lock) == 0)
        standalone->may_be_open = true;
    return fd;
}

bool standalone_is_open(struct standalone *standalone)
{
    struct flock lock = presence_lock(F_WRLCK);

    if (standalone->may_be_open && fcntl(standalone->shm.fd, F_OFD_GETLK, &lock) == 0)
        standalone->may_be_open = lock.l_type != F_UNLCK;
    return standalone->may_be_open;
}

void standalone_retire(struct standalone *standalone)
{
    struct arena *arena = standalone->arena;

    if (arena->shutting_down)
        return;
    arena_hold(arena, standalone->label.segment_id, standalone->shm.base ? standalone->shm.fd : -1,
               standalone_charge(standalone));
    if (standalone->is_stored) {
        arena->store->remove(arena->store, label_format(&standalone->label).text);
        arena->standalone_stored--;
    }
}

void standalone_free(struct standalone *standalone)
{
    if (standalone)
        standalone->arena->standalone_count--;
    free(standalone);
}
