/* Gives a pin its files, if they fit together with all the other pinned files. */
#pragma once

#include "daemon/cache/jobs/pin.h"
#include "daemon/cache/jobs/selection.h"

/* Replaces the pin's files with these. If they are refused, the pin keeps its old ones. */
struct pin_hold {
    struct pin *pin;
    const struct file_access *accesses;
    size_t access_count;
    /* `refusal` is NULL unless the files do not fit. Never called inside pin_hold_start(). */
    void (*done)(struct pin_hold *hold, const char *refusal);

    /* Private. */
    struct task locking;
    struct sliced_loop loop;
    struct file **files; /* the new ones; after the decision, those to release */
    size_t file_count;
    uint64_t others_bytes;        /* that other pins hold */
    uint64_t added_bytes;         /* of new files that no pin held */
    uint64_t leaving_bytes;       /* of old files that would then be in no pin */
    int64_t leaving_absent_files; /* how many of those are not resident */
    struct error refusal;
};

void pin_hold_start(struct pin_hold *hold);

/*
 * For a new pin, before the daemon serves anyone. Holds the resident files that it was asked for,
 * at once and without asking their source. `selection` is made from the pin's targets.
 */
void pin_hold_resident(struct pin *pin, const struct selection *selection);
