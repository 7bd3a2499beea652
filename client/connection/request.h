/*
 * A request to the daemon of the current session. While the daemon is unavailable, the request is
 * retried until the call times out.
 */
#pragma once

#include "client/connection/link.h"

struct request {
    enum wire_type type;
    const void *body;
    size_t size;

    struct link_reply reply;
    struct link *link; /* holds the reply's fds and the instance that answered */
};

/* Starts the user's own daemon if need be. After a success, call request_finish(). */
int request_run(struct request *request, struct call *call);
void request_finish(struct request *request);

/* Tries once, on a link that the caller keeps. After a success, free the reply's body. */
int request_run_on(struct link *link, struct request *request, struct call *call);

/* Asks for segments. On success, the reply has a struct wire_segment for each of the link's fds. */
int request_segments(struct request *request, const uint32_t *ids, size_t count, struct call *call);

int request_malformed(struct call *call);

/* The error for a daemon that does not know the requests and names for results. */
int request_lacks_results(struct call *call);
