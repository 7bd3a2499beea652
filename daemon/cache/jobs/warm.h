/*
 * A warm is a job that finds files, pins them if asked, and then fills them, a limited number at a
 * time. Nothing is fetched until every file has been found, so a pin is accepted or refused whole.
 * Files that change during the warm are looked up again, in up to five more rounds.
 */
#pragma once

#include "daemon/cache/jobs/job.h"
#include "daemon/cache/jobs/pin.h"

struct warm_options {
    uint64_t rate; /* bytes a second, or 0 for no limit */
    bool to_disk;
    bool standalone; /* the files will be opened as descriptors: see file_want_standalone() */
    bool dry_run;
    bool pin;
    double ttl;                  /* the seconds after which the pin ends, or 0 */
    const struct client *holder; /* the connection with which the pin ends, or NULL */
};

/* Borrowed for the call. */
struct warm_request {
    struct principal *as;
    const struct string_list *targets;
    const char *cwd;  /* or NULL */
    const char *name; /* for the dataset, or NULL */
    const struct filter *filter;
    struct warm_options options;
};

int warm_start(struct jobs *jobs, const struct warm_request *request, struct job **job,
               struct error *error);

/* Warms a pin's targets again. The pin then holds the files that are there now. */
int warm_renew(struct jobs *jobs, struct pin *pin, struct error *error);

/*
 * The same, for when the daemon starts. The pin first holds those of its files that are resident.
 */
void warm_resume(struct jobs *jobs, struct pin *pin);
