#include "daemon/source/health.h"

#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/common/alloc.h"

void health_init(struct health *health, const char *name)
{
    health->name = name;
    pthread_mutex_init(&health->lock, NULL);
}

void health_clear(struct health *health)
{
    free(health->outage);
    free(health->fallback);
}

static void set_text(struct health *health, char **field, const char *text)
{
    pthread_mutex_lock(&health->lock);
    free(*field);
    *field = text ? alloc_string(text) : NULL;
    pthread_mutex_unlock(&health->lock);
}

void health_set_down(struct health *health, const char *cause)
{
    if (!health->outage)
        log_warning("source %s is down: %s", health->name, cause);
    set_text(health, &health->outage, cause);
}

void health_set_up(struct health *health)
{
    if (!health->outage)
        return;
    log_info("source %s is up again", health->name);
    set_text(health, &health->outage, NULL);
}

void health_set_fallback(struct health *health, const char *cause)
{
    log_info("source %s is read through the kernel's mount: %s", health->name, cause);
    set_text(health, &health->fallback, cause);
}

void health_report(struct health *health, struct source_report *report)
{
    pthread_mutex_lock(&health->lock);
    const char *note = health->outage ? health->outage : health->fallback;
    if (note)
        snprintf(health->shown, sizeof health->shown, "%s", note);
    *report = (struct source_report){
        .prefix = health->name,
        .note = note ? health->shown : NULL,
        .up = !health->outage,
        .bytes = health->bytes,
        .errors = health->errors,
    };
    pthread_mutex_unlock(&health->lock);
}
