/*
 * Serves opens and stat() from the cache. These never fail: whatever goes wrong, the caller goes on
 * to the source, which gives the right result or the right error. They keep errno.
 */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

/*
 * Call it before each open, with the arguments of openat(). Returns the descriptor, or -1 if the
 * caller must open the file itself, and then pass its result through serve_opened_at_source().
 */
int serve_open(int directory, const char *path, int flags);

/* Like serve_open(), for a call that cannot use a descriptor of ours. */
void serve_decline_open(int directory, const char *path, int flags);

/* Counts a miss, or records a file that was just created. Returns `fd`. */
int serve_opened_at_source(int fd, int directory, const char *path, int flags);

/* Like fstatat() with no flags. False if the caller must ask the source. */
bool serve_stat(int directory, const char *path, struct stat *attributes);

/* If `fd` is served, replaces what the kernel's fstat() gave with the source's attributes. */
bool serve_fstat(int fd, struct stat *attributes);

bool serve_owns(int fd);
