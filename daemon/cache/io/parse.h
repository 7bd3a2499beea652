/* Runs a format's parser on a worker. */
#pragma once

#include "daemon/base/priority.h"
#include "daemon/cache/io/io.h"
#include "daemon/format/format.h"

struct parse {
    struct format_input input; /* the caller sets all but `max_table_size` */
    void (*done)(struct parse *parse);
    enum priority priority;

    int status; /* as from format_parse() */
    struct format_result result;

    /* Private. */
    struct task task;
    struct format_range whole;
};

void parse_start(struct io *io, struct parse *parse);

/* The same, for a file whose bytes are all in memory. It sets `input`. */
void parse_whole(struct io *io, struct parse *parse, const void *bytes, uint64_t size);
