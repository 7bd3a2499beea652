/*
 * The segments in systemd's fd store.
 *
 * systemd gives the next daemon all the stored names in one variable, and the kernel refuses to run
 * a program that has a variable of over 128 KiB. So each fd is stored under an alias of three
 * characters, and is not stored once those have run out. Its real name is that of its memfd.
 */
#pragma once

#include <stdbool.h>

/* With a colon each, they leave 3 KiB for the names of sockets and of saved states. */
enum { FD_STORE_MAX_COUNT = 32000 };

struct fd_store;

struct fd_store *fd_store_new(void);
void fd_store_free(struct fd_store *store);

/* From any thread. The caller keeps the fd. A failure is logged. */
void fd_store_add(struct fd_store *store, const char *name, int fd);
void fd_store_remove(struct fd_store *store, const char *name);

/* Notes that an earlier daemon stored `name` under `alias`. False if that is not an alias. */
bool fd_store_inherit(struct fd_store *store, const char *name, const char *alias);

/* These use `name` as it is. Each returns 0 or a negative errno. */
int fd_store_send(const char *name, int fd);
int fd_store_withdraw(const char *name);
