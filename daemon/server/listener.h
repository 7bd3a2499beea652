/* The listening socket: the one that systemd passed, or one of our own behind a lock. */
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

/* The last step of starting, so that a socket which is there means a daemon that is ready. */
int listener_open(struct listener *listener, const char *path, bool is_private,
                  struct error *error);
void listener_close(struct listener *listener);
