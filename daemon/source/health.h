/*
 * The status of one source. The sources' thread writes it, and the loop thread reads it for
 * reports.
 */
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

    char shown[ERROR_TEXT_SIZE]; /* the loop thread's copy of `outage` or `fallback` */
};

void health_init(struct health *health, const char *name);
void health_clear(struct health *health);

/* Each logs a line only if the state changes. */
void health_set_down(struct health *health, const char *cause);
void health_set_up(struct health *health);

/* `cause` is copied. */
void health_set_fallback(struct health *health, const char *cause);

/* Fills in every field except `method`. */
void health_report(struct health *health, struct source_report *report);
