/* The writing side of a principal's index (proto/index.h). Used only by the loop thread. */
#pragma once

#include "daemon/arena/shm.h"
#include "proto/index.h"

/* A zeroed index is a closed one. */
struct index {
    struct shm shm;
    uint64_t taken; /* slots that have a hash, published or not */
    uint64_t published;

    /*
     * A nearly full index is copied to its successor, a few slots at each change. Clients use the
     * old index until the copy is complete.
     */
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
 * A location of 0 removes the path, and that always succeeds. Adding a path fails silently if there
 * is no free slot. Clients then get that file over the socket.
 */
void index_set(struct index *index, const char *path, uint64_t location);
