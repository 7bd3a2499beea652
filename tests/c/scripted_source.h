/*
 * Stands in for the source layer (daemon/source/source.h), so that a test decides what each file
 * holds, who may read it, and when a read is answered. Every file is in a directory under "/".
 */
#pragma once

#include "daemon/source/source.h"

struct scripted_file {
    char path[64];
    struct source_file at;
    uint8_t seed; /* decides its bytes; changing only this is a write that leaves no trace */
    bool is_gone;
    uid_t denied_uid;                 /* 0 denies nobody */
    int read_status;                  /* what each read of it ends with */
    const struct scripted_file *link; /* if not NULL, this path is a link to that file */
};

struct scripted_source {
    bool is_down;
    bool holds_reads; /* until scripted_source_release_reads() */

    /* What the cache has asked for. */
    uint64_t resolved_paths;
    uint64_t listings;
    uint64_t read_bytes;
};

extern struct scripted_source scripted_source;

/* The file was last modified long ago. */
struct scripted_file *scripted_file_new(const char *path, uint64_t size);

/* Gives it new bytes, and the current time. */
void scripted_file_write(struct scripted_file *file);

uint8_t scripted_file_byte(const struct scripted_file *file, uint64_t offset);

void scripted_source_release_reads(void);
