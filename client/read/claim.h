/*
 * A claim makes this process the one that decodes a file, and then stores the result. The daemon
 * ties a claim to one connection. So the claim ends if the process dies, and a forked child, whose
 * connections are closed, does not keep it alive.
 *
 * A claim only saves work. A result may be stored without one, as it is after a daemon's restart.
 */
#pragma once

#include "client/connection/link.h"
#include "client/read/file.h"

/* Initialise it with only `name` set, to the name of a result. */
struct claim {
    struct name *name; /* borrowed */
    enum wire_claim_state state;
    struct link *link; /* the connection that holds the claim, or NULL */
};

/* Sets `state`. With `wait`, that is never WIRE_CLAIM_BUSY. */
int claim_acquire(struct claim *claim, bool wait, struct call *call);

/*
 * Stores `bytes` as the result of version `source` of the file, and opens `file` on the result.
 * Returns -ESTALE if that version is not current. A success ends the claim, and a failure does not.
 */
int claim_store(struct claim *claim, const struct file_version *source, const void *bytes,
                size_t size, struct file *file, struct call *call);

/* Ends the claim, and waits a moment until the daemon has seen that. */
void claim_release(struct claim *claim);

/* Ends the claim without waiting. */
void claim_drop(struct claim *claim);
