/*
 * The saved state is what a restart needs and the segments do not record: their owners, datasets
 * and dead records, and the pins. It is one JSON document, which the segment store keeps.
 */
#pragma once

#include "daemon/cache/jobs/job.h"
#include "daemon/cache/jobs/pin.h"

enum { STATE_FORMAT = 1 };

struct saved_state {
    const struct catalog *catalog;
    struct pins *pins;
    uint64_t revision; /* the catalog's plus the pins', at the last save */
    double next_save_at;

    /* While the targets of a large pin are being encoded. */
    bool is_encoding;
    struct pin *encoded_pin;
    struct task locking;
    struct sliced_loop encoding;
};

void state_init(struct saved_state *state, const struct catalog *catalog, struct pins *pins);

/* Saves it now, if it has changed. */
void state_save(struct saved_state *state);

/*
 * The same, unless saving would then take more than a small share of the loop's time. If a new pin
 * has many targets, this only starts to encode them, and a later call saves.
 */
void state_save_if_due(struct saved_state *state);

/* Takes over what an earlier daemon left. If its format is newer, fails and leaves it unchanged. */
int state_recover(struct jobs *jobs, struct stored_fds *stored, struct error *error);
