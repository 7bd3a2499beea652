/* status and clients. A rate is the difference between two replies. */
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "proto/units.h"
#include "tools/featurectl/base/field.h"
#include "tools/featurectl/base/output.h"
#include "tools/featurectl/remote/job.h"
#include "tools/featurectl/remote/remote.h"
#include "tools/featurectl/verbs/verbs.h"

enum {
    LABEL_WIDTH = 9,
    BAR_WIDTH = 20,
    DATASET_BAR_WIDTH = 12,
    NAME_WIDTH = 29,
    /* Clients' hits reach the daemon up to 5 s late, so a rate over fewer seconds would jump. */
    RATE_FRAMES = 5,
};

static struct units_text size_of(const json_t *object, const char *key)
{
    return units_size(field_count(object, key));
}

static struct piece number_of(const json_t *object, const char *key)
{
    return layout_number(field_count(object, key));
}

static void show_fullness(const char *label, const json_t *tier)
{
    uint64_t used = field_count(tier, "used");
    uint64_t capacity = field_count(tier, "capacity");

    output_line("%-*s%s %3d%%  %s of %s", LABEL_WIDTH, label,
                layout_bar(used, capacity, BAR_WIDTH).text, layout_percent(used, capacity),
                units_size(used).text, units_size(capacity).text);
}

static void show_tiers(const json_t *status)
{
    const json_t *memory = json_object_get(status, "memory");
    const json_t *disk = json_object_get(status, "disk");

    show_fullness("Memory", memory);
    output_prose("", LABEL_WIDTH, "%s, %s pinned, %s dead, %s evicted but still held",
                 layout_count(field_count(status, "files"), "file").text,
                 size_of(memory, "pinned").text, size_of(memory, "dead").text,
                 size_of(memory, "held").text);
    if (!json_is_object(disk))
        return;
    show_fullness("Disk", disk);
    output_prose("", LABEL_WIDTH, "%s, %s read, %s damaged",
                 layout_count(field_count(disk, "files"), "file").text,
                 size_of(disk, "read_bytes").text, number_of(disk, "damaged").text);
    if (*field_text(disk, "fault"))
        output_prose("", LABEL_WIDTH, "OFF: %s", field_text(disk, "fault"));
}

static uint64_t growth(const json_t *status, const json_t *earlier, const char *key)
{
    uint64_t now = field_count(status, key);
    uint64_t then = field_count(earlier, key);

    return now > then ? now - then : 0;
}

static void show_traffic(const json_t *status, const json_t *earlier)
{
    uint64_t hits = field_count(status, "hits");
    uint64_t reads = hits + field_count(status, "misses");

    if (reads)
        output_prose("Reads", LABEL_WIDTH, "%d%% from RAM: %s hit, %s missed",
                     layout_percent(hits, reads), number_of(status, "hits").text,
                     number_of(status, "misses").text);
    else
        output_prose("Reads", LABEL_WIDTH, "none yet");
    output_prose("Fetched", LABEL_WIDTH, "%s, with %s", size_of(status, "source_bytes").text,
                 layout_count(field_count(status, "evictions"), "eviction").text);
    if (!earlier)
        return;

    double seconds = field_real(status, "uptime_seconds") - field_real(earlier, "uptime_seconds");
    double scale = seconds > 0 ? 1 / seconds : 0;

    output_prose("Now", LABEL_WIDTH, "%s fetched, %.0f hits/s, %.0f misses/s, %.0f evictions/s",
                 layout_rate(growth(status, earlier, "source_bytes"), seconds).text,
                 (double)growth(status, earlier, "hits") * scale,
                 (double)growth(status, earlier, "misses") * scale,
                 (double)growth(status, earlier, "evictions") * scale);
}

static void show_sources(const json_t *status)
{
    const json_t *sources = json_object_get(status, "sources");
    const json_t *source;
    size_t i;

    if (field_real(status, "revalidate_seconds") > 0)
        output_prose("Changes", LABEL_WIDTH, "looked for every %s; the oldest check is %s old",
                     units_time(field_real(status, "revalidate_seconds")).text,
                     units_time(field_real(status, "sweep_age_seconds")).text);
    else
        output_prose("Changes", LABEL_WIDTH, "looked for only by 'featurectl refresh'");
    if (field_flag(status, "revalidate_late"))
        output_prose("", LABEL_WIDTH,
                     "noticed LATE: --revalidate cannot be kept within --check-rate %" PRIu64,
                     field_count(status, "check_rate"));

    json_array_foreach (sources, i, source) {
        output_line("%-*s%s %-9s %-4s  %s", LABEL_WIDTH, i ? "" : "Sources",
                    layout_cell(field_text(source, "prefix"), 36).text,
                    field_text(source, "method"), field_flag(source, "up") ? "up" : "DOWN",
                    layout_count(field_count(source, "errors"), "error").text);
        output_prose("", LABEL_WIDTH + 2, "%s", field_text(source, "note"));
    }
    if (!json_array_size(sources))
        output_prose("Sources", LABEL_WIDTH, "none in use");
}

static void show_jobs(const json_t *jobs)
{
    const json_t *job;
    size_t i;

    json_array_foreach (jobs, i, job) {
        double seconds = field_real(job, "seconds");
        double rate = seconds > 0 ? (double)field_count(job, "fetched_bytes") / seconds : 0;

        if (!i) {
            output_gap();
            output_line("%-*s PROGRESS", NAME_WIDTH, "JOB");
        }
        output_line("%s %s", layout_cell(field_text(job, "name"), NAME_WIDTH).text,
                    job_progress(job, rate).text);
        output_prose("", 2, "%s", field_text(job, "waiting"));
    }
}

static void show_datasets(const json_t *datasets)
{
    const json_t *dataset;
    size_t i;

    output_gap();
    if (!json_array_size(datasets)) {
        output_line("No datasets yet. 'featurectl warm PATH' makes one.");
        return;
    }
    output_line("%-*s %9s %10s  IN RAM", NAME_WIDTH, "DATASET", "FILES", "SIZE");
    json_array_foreach (datasets, i, dataset) {
        uint64_t resident = field_count(dataset, "resident_bytes");
        uint64_t bytes = field_count(dataset, "bytes");

        output_line(
            "%s %9s %10s  %s %3d%%%s%s", layout_cell(field_text(dataset, "name"), NAME_WIDTH).text,
            number_of(dataset, "files").text, units_size(bytes).text,
            layout_bar(resident, bytes, DATASET_BAR_WIDTH).text, layout_percent(resident, bytes),
            field_flag(dataset, "results") ? " results" : "",
            field_flag(dataset, "pinned") ? " pinned" : "");
    }
}

static void show(const json_t *status, const json_t *earlier)
{
    output_line("featurecached %s, pid %" PRIu64 ", up %s, %s", field_text(status, "version"),
                field_count(status, "pid"), units_time(field_real(status, "uptime_seconds")).text,
                layout_count(field_count(status, "clients"), "client").text);
    output_gap();
    show_tiers(status);
    show_traffic(status, earlier);
    show_sources(status);
    show_jobs(json_object_get(status, "jobs"));
    show_datasets(json_object_get(status, "datasets"));
}

/* A frame is written at once and never scrolls, so it neither flickers nor fills the history. */
static void begin_frame(bool is_first)
{
    struct winsize size = {0};

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0) {
        fputs("\033[H\033[J", stdout);
        output_limit_lines(size.ws_row ? size.ws_row - 1U : SIZE_MAX);
    } else if (!is_first) {
        output_gap();
    }
}

/* Keeps running while the daemon restarts, so that the restart can be watched. */
static int watch(json_t *first)
{
    static char buffer[1 << 16];
    json_auto_t *request = remote_new_request("status");
    json_auto_t *history = json_pack("[O]", first);
    struct error error;

    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    begin_frame(true);
    show(first, first);
    while (fflush(stdout) == 0) {
        json_t *status = NULL;

        sleep(1);
        int result = remote_ask(request, &status, &error);
        begin_frame(false);
        if (result || field_count(status, "pid") != field_count(json_array_get(history, 0), "pid"))
            json_array_clear(history);
        if (result) {
            output_prose("", 0, "Waiting for the daemon: %s", error.text);
            continue;
        }
        json_array_append_new(history, status);
        show(status, json_array_get(history, 0));
        if (json_array_size(history) > RATE_FRAMES)
            json_array_remove(history, 0);
    }
    return EXIT_FAILED;
}

int verb_status(const struct command *command)
{
    bool live = command_option(command, OPTION_WATCH);

    if (live && output_is_json())
        return command_misuse(command, "--json prints one document, so it cannot go with --watch");

    json_auto_t *reply = NULL;
    int status = remote_status(&reply);

    if (status)
        return status;
    if (live)
        return watch(reply);
    output_document(reply);
    show(reply, NULL);
    return EXIT_DONE;
}

static struct piece user_cell(uint64_t uid, int width)
{
    const struct passwd *user = getpwuid((uid_t)uid);

    return layout_cell(user ? user->pw_name : layout_format("%" PRIu64, uid).text, width);
}

int verb_clients(const struct command *command)
{
    json_auto_t *request = remote_new_request("clients");
    json_auto_t *reply = NULL;
    int status = remote_request(request, &reply);

    if (status)
        return status;
    output_document(reply);

    const json_t *clients = json_object_get(reply, "clients");
    const json_t *client;
    size_t i;

    if (json_array_size(clients))
        output_line("%7s %-9s %-14s %7s %11s %7s %7s %10s", "PID", "USER", "COMMAND", "FOR", "HITS",
                    "MISSES", "COPIES", "MAPPED");
    else
        output_line("No clients are connected.");
    json_array_foreach (clients, i, client)
        output_line("%7" PRIu64 " %s %s %7s %11s %7s %7s %10s", field_count(client, "pid"),
                    user_cell(field_count(client, "uid"), 9).text,
                    layout_cell(field_text(client, "command"), 14).text,
                    units_time(field_real(client, "connected_seconds")).text,
                    number_of(client, "hits").text, number_of(client, "misses").text,
                    number_of(client, "copies").text, size_of(client, "mapped_bytes").text);
    return EXIT_DONE;
}
