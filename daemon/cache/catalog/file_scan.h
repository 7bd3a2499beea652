/*
 * Visits every file of the catalog, a slice at a time. It skips files that are added after it
 * starts, and those that are dropped before their turn.
 */
#pragma once

#include "daemon/base/sliced_loop.h"
#include "daemon/cache/catalog/file.h"

/* All private. */
struct file_scan {
    void (*visit)(struct file_scan *scan, struct file *file);
    void (*done)(struct file_scan *scan);
    struct sliced_loop loop;

    /* These are references, so the two files stay in the catalog's list even if they are dropped.
     */
    struct file *next;
    struct file *last;
};

/* `visit` may drop files, and `done` may free the scan. Neither runs inside this call. */
void file_scan_start(struct file_scan *scan, struct catalog *catalog,
                     void (*visit)(struct file_scan *scan, struct file *file),
                     void (*done)(struct file_scan *scan));
