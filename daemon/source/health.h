/* How one source is doing: written on the sources' thread, and read for reports on the loop. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "daemon/source/source.h"

struct health {
    const char *name;
    _Atomic uint64_t bytes;
    _Atomic uint64_t errors;

    pthread_mutex_t lock;
    char *outage;   /* why it is down */
    char *fallback; /* why an NFS mount is read through the kernel */

    char shown[ERROR_TEXT_SIZE]; /* the loop's copy of either */
};

void health_init(struct health *health, const char *name);
void health_clear(struct health *health);

/* Each logs a change, and is quiet about a repeat. */
void health_set_down(struct health *health, const char *cause);
void health_set_up(struct health *health);

/* `cause` is copied. */
void health_set_fallback(struct health *health, const char *cause);

/* Fills all but the method. */
void health_report(struct health *health, struct source_report *report);
