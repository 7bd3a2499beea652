/* The listening socket: the one that systemd passed, or else our own, guarded by a lock file. */
#pragma once

#include <stdbool.h>

#include "proto/error.h"

struct listener {
    int fd;
    int lock;
    char *path; /* NULL if the socket is systemd's, which must never be unlinked */
};

/* Fails if another daemon has the path. The caller closes the listener even then. */
int listener_claim(struct listener *listener, const char *path, struct error *error);

/* Call this last when starting, so that the socket exists only once the daemon is ready. */
int listener_open(struct listener *listener, const char *path, bool is_private,
                  struct error *error);
void listener_close(struct listener *listener);
