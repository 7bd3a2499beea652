/*
 * Runs a format's parser on a worker. Nobody knows beforehand how much heap a file needs, so the
 * parser grows its claim as it goes. If the claim cannot grow, the parser frees everything and
 * stops. The next attempt waits its turn for a larger claim, so two parses never wait for each
 * other.
 */
#pragma once

#include "daemon/base/priority.h"
#include "daemon/cache/catalog/file.h"
#include "daemon/cache/io/io.h"
#include "daemon/format/format.h"

struct parse {
    struct format_input input; /* the caller sets all but `may_use` */
    struct heap_claim claim;   /* the caller releases it */
    uint64_t input_heap;       /* the part of the claim that holds the file's bytes */
    void (*done)(struct parse *parse);
    enum priority priority;

    int status; /* as from format_parse(), or -ENOBUFS if the claim could not grow */
    struct format_result result;
    uint64_t heap_needed; /* by the parser, as far as it came */

    /* Private. */
    struct io *io;
    struct task task;
    struct format_range whole;
    bool retries;
};

/* One attempt, with a claim that is granted. */
void parse_start(struct io *io, struct parse *parse);

/*
 * For a file whose bytes are all in the arena. It sets `input`, requests the claim, and tries until
 * it has a table or the budget refuses with -ENOMEM.
 */
void parse_whole(struct io *io, struct parse *parse, const void *bytes, uint64_t size);

/* False if an earlier parse showed that the file and its parser need more memory than is free. */
bool parse_may_fit(const struct io *io, const struct file *file);
