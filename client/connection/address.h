/* Where the daemon is: the socket that was given, else the system's, else the user's own. */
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

/* True if the socket that is given now is not the one that `address` was found under. */
bool address_is_outdated(const struct address *address);

/* Checks that a user's socket is in a directory that is theirs alone. -EHOSTDOWN if it is absent.
 */
int address_check_directory(const struct address *address, bool create, struct error *error);

/* Writes the path of `name` in the socket's directory to PATH_MAX bytes. */
void address_neighbour(const struct address *address, const char *name, char *path);

void address_mark_reached(const struct address *address);
bool address_was_reached(const struct address *address);
