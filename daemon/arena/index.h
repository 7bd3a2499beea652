/* The writing side of a principal's index (proto/index.h). For the loop thread alone. */
#pragma once

#include "daemon/arena/shm.h"
#include "proto/index.h"

/* Closed when zeroed. */
struct index {
    struct shm shm;
    uint64_t taken; /* slots that have a hash, published or not */
    uint64_t published;

    /* A nearly full index is copied a few slots at each change, and is current until that ends. */
    struct index *successor;
    uint64_t copied;
};

int index_open(struct index *index, struct error *error);

/* Clients see at once that it is no longer current. */
void index_close(struct index *index);

static inline bool index_is_open(const struct index *index)
{
    return index->shm.base;
}

/*
 * A location of 0 unpublishes, and always takes effect. Publishing is best effort: a path that
 * finds no slot is still served, over the socket.
 */
void index_set(struct index *index, const char *path, uint64_t location);
