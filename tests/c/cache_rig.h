/*
 * A real cache and arena, as a checked fixture. The source, the clock and the host's free memory
 * are scripted, and the pools' tasks run on the test's own thread. So time passes only when the
 * test says so, and a test takes the same course in every run.
 */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/cache/fill/fill.h"
#include "daemon/cache/jobs/warm.h"
#include "tests/c/scripted_source.h"
#include "tests/c/suite.h"

enum {
    KIB = 1 << 10,
    MIB = 1 << 20,
};

struct cache_rig {
    struct cache *cache;
    struct settings settings; /* a capacity of 16 MiB, and `revalidate` of 60 seconds */
    struct client *client;    /* a session of uid 1000 */
    uint64_t host_memory;     /* what the host has for the arena and the reserve together */
};

extern struct cache_rig rig;

/* Adds the tests to a new suite, with the rig as their fixture. Its teardown checks for leaks. */
Suite *rig_suite(const char *name, const TTest *const *tests, int count);

/* Runs the loop until it has nothing to do. */
void rig_settle(void);

/* Runs one task of the inbox. */
void rig_turn(void);

/* Advances the clock, with a tick of the cache for each tenth of a second. */
void rig_wait(double seconds);

/* The rig ends the session at teardown. */
struct client *rig_session(uid_t uid);

/* Makes the files DIRECTORY/0, DIRECTORY/1 and so on. They are consecutive in memory. */
struct scripted_file *rig_files(const char *directory, int count, uint64_t size);

/* Opens a file whole. Returns 1 if the client may map it, 0 if it is read through, or an error. */
int rig_open_as(struct client *client, const struct scripted_file *file);
int rig_open(const struct scripted_file *file);

/* Reports, as a client does, that the rig's client has or has not a view of this resident file. */
void rig_view(const struct scripted_file *file, bool is_viewed);

/* Starts a warm as the rig's client. The first form also settles the loop. */
struct job *rig_warm(const char *target, struct warm_options options);
struct job *rig_start_warm(const char *target, struct warm_options options);

/* Looks the file up, and starts its fill. The waiter's status is FILL_PENDING until it is woken. */
enum { FILL_PENDING = 1 };
void rig_fill(const struct scripted_file *file, struct fill_waiter *waiter);

/* The catalog's file for this inode, or NULL. */
struct file *rig_find(const struct scripted_file *file);

/* How many of the files are in RAM. It fails the test if one has other bytes than its source. */
int rig_count_resident(const struct scripted_file *files, int count);

/* Whether the file is in the index of the client's principal. */
bool rig_is_published(const struct client *client, const struct scripted_file *file);

/* For a test whose files fit the rig's capacity only with pages of 4 KiB. It reports the skip. */
bool rig_skips_large_pages(const char *suite);
