#include "client/call.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/clock.h"
#include "proto/text.h"
#include "proto/units.h"

static const double FIRST_CONTACT_SECONDS = 5;
static const double DEFAULT_TIMEOUT_SECONDS = 600;
static const double NOTICE_SECONDS = 10;
static const double TICK_SECONDS = 0.1; /* between calls of the interrupt hook */

enum { MAX_LOST_VERSIONS = 3 };

/* The pause before the last try, in which a quick writer can finish. */
static const double WRITER_SECONDS = 0.5;

static bool (*process_interrupted)(void *context);
static void *process_context;

void fc_set_interrupt(bool (*interrupted)(void *context), void *context)
{
    process_interrupted = interrupted;
    process_context = context;
}

void call_init(struct call *call, unsigned flags)
{
    /* Each field is set separately, because zeroing the error text takes as long as a hot read. */
    call->flags = flags;
    call->interrupted = process_interrupted;
    call->context = process_context;
    call->timeout = 0;
    call->reached = false;
    call->subject = NULL;
    call_progress(call);
}

void call_progress(struct call *call)
{
    call->since = 0;
    call->backoff = 0;
    call->noticed = false;
}

int call_read_timeout(double *seconds, struct error *error)
{
    const char *text = getenv("FEATURECACHE_TIMEOUT");

    if (!text || !*text)
        *seconds = DEFAULT_TIMEOUT_SECONDS;
    else if (strcasecmp(text, "inf") == 0)
        *seconds = INFINITY;
    else if (units_parse_time(text, seconds, error) < 0)
        return error_set(error, -EINVAL, "FEATURECACHE_TIMEOUT: %s", error->text);
    return 0;
}

static int start_waiting(struct call *call)
{
    if (call->since == 0)
        call->since = clock_now();
    return call->timeout != 0 ? 0 : call_read_timeout(&call->timeout, &call->error);
}

/* Prints that the call is still waiting. If several threads wait together, only one prints. */
static void print_waiting(const struct call *call, const char *cause)
{
    static _Atomic double printed_at;
    double now = clock_now();
    double last = printed_at;
    char line[2 * ERROR_TEXT_SIZE];

    if (now - last < NOTICE_SECONDS / 2 || !atomic_compare_exchange_strong(&printed_at, &last, now))
        return;
    snprintf(line, sizeof line, "still waiting for %s: %s",
             call->subject ? call->subject : "the daemon", cause);
    char *safe = text_escape(line, TEXT_FOR_TERMINAL);
    if (safe)
        dprintf(STDERR_FILENO, "featurecache: %s (FEATURECACHE_TIMEOUT is %s)\n", safe,
                isinf(call->timeout) ? "inf" : units_time(call->timeout).text);
    free(safe);
}

static int check_wait(struct call *call, const char *cause)
{
    double waited = clock_now() - call->since;

    if (call->interrupted && call->interrupted(call->context))
        return error_set(&call->error, -EINTR, "interrupted while waiting for the daemon");
    if (waited >= call->timeout || (!call->reached && waited >= FIRST_CONTACT_SECONDS)) {
        call->flags |= FC_NO_WAIT;
        return error_set(&call->error, -EHOSTDOWN, "%s (gave up after %s)", cause,
                         units_time(waited).text);
    }
    if (waited >= NOTICE_SECONDS && !call->noticed) {
        call->noticed = true;
        print_waiting(call, cause);
    }
    return 0;
}

int call_poll(struct call *call, int fd, short events, double seconds)
{
    struct pollfd watch = {.fd = fd, .events = events};
    int status = start_waiting(call);
    double until = clock_now() + seconds;

    while (status == 0 && poll(&watch, 1, (int)(TICK_SECONDS * 1000)) <= 0) {
        status = check_wait(call, "the daemon or its source is busy or does not answer");
        if (status == 0 && clock_now() > until)
            return -EAGAIN;
    }
    return status;
}

int call_pause(struct call *call)
{
    if (call->flags & FC_NO_WAIT)
        return call->error.code;

    int status = start_waiting(call);
    if (status < 0)
        return status;
    poll(NULL, 0, (int)(call->backoff * 1000));
    call->backoff = call->backoff < TICK_SECONDS / 2 ? 2 * call->backoff + 0.001 : TICK_SECONDS;
    return check_wait(call, call->error.text);
}

int call_count_lost_version(struct call *call, struct lost_versions *lost, uint64_t size,
                            int64_t mtime_ns)
{
    bool is_unknown = !size && !mtime_ns; /* the daemon did not find the file at all */

    if (is_unknown || (lost->count && lost->size == size && lost->mtime_ns == mtime_ns))
        return 0;
    lost->size = size;
    lost->mtime_ns = mtime_ns;
    if (++lost->count >= MAX_LOST_VERSIONS)
        return error_set(&call->error, -EBUSY,
                         "it keeps changing at its source: it changed during each of %d reads",
                         MAX_LOST_VERSIONS);
    if (lost->count == MAX_LOST_VERSIONS - 1)
        call->backoff = WRITER_SECONDS;
    return 0;
}

int call_finish(const struct call *call, int status, struct fc_error *error)
{
    if (status >= 0 || !error)
        return status;

    struct error named;
    if (call->subject && !strstr(call->error.text, call->subject))
        error_set(&named, status, "%s: %s", call->subject, call->error.text);
    else
        error_set(&named, status, "%s", call->error.text);
    _Static_assert(sizeof error->text == sizeof named.text, "one size of sentence");
    memcpy(error->text, named.text, strlen(named.text) + 1);
    error->code = status;
    return status;
}

int call_out_of_memory(struct call *call)
{
    return error_set(&call->error, -ENOMEM, "out of memory");
}
