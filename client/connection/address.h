/*
 * Finds the daemon's socket: the one that was given by fc_set_socket() or FEATURECACHE_SOCKET, or
 * else the system daemon's, or else that of the user's own daemon.
 */
#pragma once

#include <stdbool.h>
#include <sys/un.h>

#include "proto/error.h"

enum address_kind {
    ADDRESS_GIVEN,
    ADDRESS_SYSTEM,
    ADDRESS_USER,
};

struct address {
    enum address_kind kind;
    struct sockaddr_un socket;
};

int address_find(struct address *address, struct error *error);

/*
 * True if the given socket has been set, changed or removed since address_find() returned
 * `address`.
 */
bool address_is_outdated(const struct address *address);

/*
 * Checks that the socket of a user's own daemon is in a directory that only this user can access.
 * Returns -EHOSTDOWN if the directory does not exist.
 */
int address_check_directory(const struct address *address, bool create, struct error *error);

/* Writes the path of `name` in the socket's directory to `path`, which has PATH_MAX bytes. */
void address_neighbour(const struct address *address, const char *name, char *path);

void address_mark_reached(const struct address *address);
bool address_was_reached(const struct address *address);
