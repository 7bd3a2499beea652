/*
 * A label is the name of a memfd that holds exactly one file's bytes. It spells out the file's
 * attributes at its source. The kernel keeps the name with the memfd, so any process that has a
 * descriptor can read it from /proc: after dup() or exec(), and with no daemon.
 *
 *   featurecache-file-SEGMENT-INODE-SIZE-...      13 numbers in hexadecimal
 */
#pragma once

#include "proto/attributes.h"
#include "proto/version.h"

struct label {
    uint32_t segment_id;         /* 0 for a client's private copy */
    struct file_version version; /* the name leaves out `id.volume` */
    struct file_attributes attributes;
};

struct label_name {
    char text[250]; /* the most that memfd_create() takes */
};

struct label_name label_format(const struct label *label);

/* False for any other name. Text after the last number is ignored. It is async-signal-safe. */
bool label_parse(const char *name, struct label *label);

/* Reads the label of an open file. False if it has none. It is async-signal-safe. */
bool label_read(int fd, struct label *label);
