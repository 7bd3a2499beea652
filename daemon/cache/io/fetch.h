/* Copies a range of a file from the nearest place that has it: RAM, disk or the source. */
#pragma once

#include "daemon/cache/catalog/file_access.h"
#include "daemon/cache/io/io.h"
#include "daemon/disk/disk.h"

struct fetch {
    const struct file_access *access;
    uint64_t offset;
    uint64_t length;
    void *buffer;
    enum priority priority;
    bool source_only;
    bool uses_page_cache;              /* as in source_read */
    unsigned check_rate;               /* for revalidation: most calls a second to the source */
    void (*done)(struct fetch *fetch); /* never inside the call */

    int status; /* after -ESTALE the file has been dropped, or is a lost result */
    bool came_from_source;

    /* Private. */
    struct io *io;
    union {
        struct {
            struct task task;
            struct segment *segment;
            struct upload *upload;
            const void *from;
        } ram;
        struct disk_read disk;
        struct source_read source;
    };
    struct source_file at; /* a copy, because the loop may change the file's while a thread reads */
    double asked_at;
};

void fetch_start(struct io *io, struct fetch *fetch);
