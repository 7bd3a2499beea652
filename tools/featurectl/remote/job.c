#include "tools/featurectl/remote/job.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client/call.h"
#include "proto/clock.h"
#include "proto/units.h"
#include "tools/featurectl/base/field.h"
#include "tools/featurectl/base/output.h"
#include "tools/featurectl/remote/remote.h"

#define FRAME_SECONDS 0.2
#define RATE_SECONDS 3.0 /* the rate is averaged over about this long */

enum {
    BAR_WIDTH = 20,
    FIRST_LINE_SECONDS = 1,
    MOST_SECONDS_BETWEEN_LINES = 30,
};

struct meter {
    bool on_terminal;
    double seconds; /* the job's running time at the last reading */
    uint64_t fetched_bytes;
    double rate;
    double next_line;
    double waiting_since;
};

static volatile sig_atomic_t interruption;

bool job_has_ended(const json_t *job)
{
    const char *state = field_text(job, "state");

    return strcmp(state, "listing") != 0 && strcmp(state, "working") != 0;
}

int job_wait(json_t **job, double seconds)
{
    json_auto_t *request = json_pack("{ss sO? sf}", "verb", "wait", "job",
                                     json_object_get(*job, "job"), "seconds", seconds);
    json_t *reply = NULL;
    int status = remote_request(request, &reply);

    if (!status) {
        json_decref(*job);
        *job = reply;
    }
    return status;
}

struct piece job_progress(const json_t *job, double rate)
{
    uint64_t done = field_count(job, "done_bytes");
    uint64_t all = field_count(job, "bytes");
    double left = (double)all - (double)done - (double)field_count(job, "unfit_bytes");
    struct piece sofar = layout_format("%s of %s", units_size(done).text, units_size(all).text);

    if (*field_text(job, "waiting"))
        return layout_format("%s, waiting", sofar.text);
    if (strcmp(field_text(job, "state"), "listing") == 0)
        return layout_format("%s, %s found", sofar.text,
                             layout_count(field_count(job, "files"), "file").text);
    if (rate < 1 || left <= 0)
        return sofar;
    return layout_format("%s, %s, %s left", sofar.text, layout_rate((uint64_t)rate, 1).text,
                         units_time(left / rate).text);
}

/*
 * The rate counts only fetched bytes. Files that were already cached would make the time left look
 * too short.
 */
static void measure(struct meter *meter, const json_t *job)
{
    double seconds = field_real(job, "seconds");
    double elapsed = seconds - meter->seconds;
    uint64_t fetched = field_count(job, "fetched_bytes");

    if (elapsed <= 0 || fetched < meter->fetched_bytes)
        return;

    double rate = (double)(fetched - meter->fetched_bytes) / elapsed;
    double memory = meter->seconds < RATE_SECONDS ? meter->seconds : RATE_SECONDS;

    meter->rate = (meter->rate * memory + rate * elapsed) / (memory + elapsed);
    meter->seconds = seconds;
    meter->fetched_bytes = fetched;
}

static void show(struct meter *meter, const json_t *job)
{
    uint64_t done = field_count(job, "done_bytes");
    uint64_t all = field_count(job, "bytes");
    struct piece progress = job_progress(job, meter->rate);

    if (meter->on_terminal) {
        /* A line that wraps cannot be overwritten, so shorten it for a narrow terminal. */
        struct winsize size = {0};
        ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
        int columns = size.ws_col ? size.ws_col : LAYOUT_COLUMNS;
        int bar = columns >= LAYOUT_COLUMNS ? BAR_WIDTH : 0;

        output_transient(layout_format("%s %3d%%  %.*s", layout_bar(done, all, bar).text,
                                       layout_percent(done, all), columns - bar - 8, progress.text)
                             .text);
    } else if (meter->seconds >= meter->next_line) {
        /* The interval grows, so that a warm of an hour does not fill a log. */
        meter->next_line = meter->seconds + (meter->seconds < MOST_SECONDS_BETWEEN_LINES
                                                 ? meter->seconds
                                                 : MOST_SECONDS_BETWEEN_LINES);
        fprintf(stderr, "%3d%%  %s\n", layout_percent(done, all), progress.text);
    }
}

/*
 * The daemon retries an outage without limit, so the timeout is applied here. Returns an exit
 * status.
 */
static int check_outage(struct meter *meter, const char *cause)
{
    struct error error;
    double timeout;

    if (!*cause) {
        meter->waiting_since = 0;
        return EXIT_DONE;
    }
    if (call_read_timeout(&timeout, &error))
        return output_fail(EXIT_FAILED, "%s", error.text);
    if (meter->waiting_since == 0) {
        meter->waiting_since = clock_now();
        output_note("waiting: %s", cause);
    }
    if (clock_now() - meter->waiting_since < timeout)
        return EXIT_DONE;
    return output_fail(EXIT_FAILED, "gave up after %s, but the daemon keeps trying: %s",
                       units_time(timeout).text, cause);
}

static int follow(json_t **job)
{
    struct meter meter = {.on_terminal = isatty(STDERR_FILENO), .next_line = FIRST_LINE_SECONDS};
    int status = EXIT_DONE;

    while (!status && !interruption && !job_has_ended(*job)) {
        status = job_wait(job, FRAME_SECONDS);
        if (status || job_has_ended(*job))
            break;
        measure(&meter, *job);
        show(&meter, *job);
        status = check_outage(&meter, field_text(*job, "waiting"));
    }
    output_transient("");
    return interruption ? -interruption : status;
}

static void on_signal(int number)
{
    interruption = number;
}

int job_follow(json_t **job)
{
    /*
     * The handler runs only once, so a second Ctrl-C ends the process even if the daemon is stuck.
     */
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    static const int numbers[] = {SIGINT, SIGTERM};
    struct sigaction before[2];

    for (int i = 0; i < 2; i++) {
        sigaction(numbers[i], NULL, &before[i]);
        if (before[i].sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    }
    int status = follow(job);
    for (int i = 0; i < 2; i++)
        sigaction(numbers[i], &before[i], NULL);
    return status;
}
