/*
 * A claim says that a client is making a result, so that others wait for it and do not repeat the
 * work. It is in force until its holder frees it, the result is stored, or `decode-timeout` passes.
 * After that another client can claim the result, while the first may still be decoding.
 */
#pragma once

#include "daemon/base/waiter.h"
#include "daemon/cache/catalog/file.h"

struct claims {
    struct catalog *catalog;
    struct list in_force;
    struct map by_id;
    double woke_at;
};

struct claim {
    struct claims *claims;
    struct list link; /* empty once it is no longer in force */
    struct map_link by_id;
    struct file_id id; /* of the result */
    struct file *source;
    double made_at;
    struct list waiters;
};

void claims_init(struct claims *claims, struct catalog *catalog);

/* Ends the claims that are too old, and wakes those who have waited for a while. */
void claims_tick(struct claims *claims);

/* The claim that is in force for a result, or NULL. */
struct claim *claim_find(const struct claims *claims, const struct file_id *id);

/* The caller owns it. No other claim on that result may be in force. */
struct claim *claim_new(struct claims *claims, const struct file_id *id, struct file *source);

/* The waiter is woken with 0 when the claim ends, or with -EBUSY within a few seconds. */
void claim_wait(struct claim *claim, struct waiter *waiter);

/* Both take NULL. An ended claim stays allocated until its owner frees it. */
void claim_end(struct claim *claim);
void claim_free(struct claim *claim);
