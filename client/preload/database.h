/*
 * A database that coordinates through locks or side files must be read at its source: a copy of one
 * version would not agree with the journal or the table of readers beside it.
 */
#pragma once

#include <stdbool.h>

/* For a descriptor that is about to be served. SQLite may start a journal at any time. */
bool database_is_sqlite(int fd);

/*
 * LMDB opens its data file, then its lock file if it uses locks, and only then reads the data. So
 * we remember each thread's last served descriptor, and point it at the source when a lock file
 * follows.
 */
void database_remember_served(int fd);

/* Call it when `path` is opened for writing. It keeps errno. */
void database_handle_lock_file(int directory, const char *path);
