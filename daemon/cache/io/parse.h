/* Runs a format's parser on a worker. */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/format/format.h"

/* Enough that a few files which are slow to parse leave a thread for everyone else. */
enum { PARSE_THREADS = 8 };

struct parse {
    struct format_input input; /* but for `max_table_size`, which is set here */
    void (*done)(struct parse *parse);
    enum priority priority;

    int status; /* as from format_parse() */
    struct format_result result;

    /* Private. */
    struct task task;
    struct format_range whole;
};

void parse_start(struct cache *cache, struct parse *parse);

/* The same, for a file that is all there. */
void parse_whole(struct cache *cache, struct parse *parse, const void *bytes, uint64_t size);

/* The most heap that parsing one file may take, for its bytes or for its table. */
uint64_t parse_memory_limit(const struct cache *cache);
