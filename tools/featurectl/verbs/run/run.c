/*
 * run. Python imports `sitecustomize` when it starts. So we put a directory with our own module of
 * that name first on PYTHONPATH, and every interpreter under the command loads it. FEATURECACHE_RUN
 * tells each one which paths to patch and where to append its report. All processes share the run's
 * record (client/run/record.h). --any-reader also preloads a library (client/preload/preload.h).
 * The command runs even if the daemon cannot be reached.
 */
#include <errno.h>
#include <featurecache.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/run/record.h"
#include "daemon/common/alloc.h"
#include "proto/path.h"
#include "tools/featurectl/base/field.h"
#include "tools/featurectl/base/output.h"
#include "tools/featurectl/remote/job.h"
#include "tools/featurectl/remote/remote.h"
#include "tools/featurectl/verbs/run/child.h"
#include "tools/featurectl/verbs/run/open_files.h"
#include "tools/featurectl/verbs/run/run_summary.h"
#include "tools/featurectl/verbs/verbs.h"

extern const char sitecustomize[];
__asm__(".pushsection .rodata\n"
        "sitecustomize: .incbin \"" SITECUSTOMIZE_PATH "\"\n"
        ".byte 0\n"
        ".popsection");

static const double DAEMON_CHECK_SECONDS = 5;

struct run {
    const struct command *command;
    struct string_list paths; /* as given, the pinned ones first */
    char *library;            /* to preload for --any-reader, or NULL */
    json_t *settings;         /* for sitecustomize */
    json_t *status;           /* the daemon's, or NULL if it cannot be reached */
};

/* Starts a warm, or a pin that lasts until this process exits. Returns an exit status. */
static int start_fetch(const struct run *run, const char *path, bool pin, json_t **job)
{
    json_auto_t *request =
        json_pack("{ss s[s] sb sb sb}", "verb", "warm", "targets", path, "pin", pin,
                  "while_connected", pin, "standalone", run->library != NULL);
    int status = remote_request(request, job);

    if (!status)
        status = pin ? job_follow(job) : job_wait(job, JOB_FIRST_WAIT_SECONDS);
    if (!status && job_has_ended(*job))
        output_failures(*job);
    return status;
}

static int fetch(const struct run *run, const char *path, bool pin)
{
    json_auto_t *job = NULL;
    json_auto_t *warm = NULL;
    int status = start_fetch(run, path, pin, &job);

    if (status || !*field_text(job, "refusal"))
        return status;
    output_note("%s", field_text(job, "refusal"));
    output_note("going on without a pin, and caching what fits");
    return start_fetch(run, path, false, &warm);
}

/* Returns a negative status if interrupted, and else 0. */
static int prepare_cache(struct run *run)
{
    json_auto_t *request = remote_new_request("status");
    size_t pinned = run->command->options[OPTION_RUN_PIN].count;
    struct error error;

    remote_may_start_daemon();
    if (remote_ask(request, &run->status, &error)) {
        output_note("%s", error.text);
        output_note("running the command without the cache");
        return 0;
    }
    for (size_t i = 0; i < run->paths.count; i++) {
        int status = fetch(run, run->paths.items[i], i < pinned);

        if (status < 0)
            return output_fail(status, "interrupted before the command started");
    }
    return 0;
}

static int write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "wxe");
    bool written = file && fputs(text, file) >= 0;

    if (!file || fclose(file) != 0 || !written)
        return output_fail(EXIT_FAILED, "cannot write %s: %s", path, strerror(errno));
    return EXIT_DONE;
}

static void export_settings(const char *directory, const json_t *settings)
{
    const char *before = getenv("PYTHONPATH");
    char *search =
        before && *before ? alloc_printf("%s:%s", directory, before) : alloc_string(directory);
    char *text = alloc_check(json_dumps(settings, JSON_COMPACT | JSON_ENSURE_ASCII));

    setenv("PYTHONPATH", search, 1);
    setenv("FEATURECACHE_RUN", text, 1);
    free(search);
    free(text);
}

/* It is at the same place from featurectl in the build tree, the .deb and the wheel. */
static int find_library(char **library)
{
    char self[PATH_MAX] = "/";

    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        return output_fail(EXIT_FAILED, "--any-reader needs /proc: %s", strerror(errno));

    char *path = alloc_printf("%.*s/../lib/featurecache/libfeaturecache-preload.so",
                              (int)path_parent_length(self), self);
    int status = EXIT_DONE;
    if (!(*library = realpath(path, NULL)))
        status = output_fail(EXIT_FAILED, "--any-reader needs %s: %s", path, strerror(errno));
    else if (strpbrk(*library, " :"))
        status = output_fail(EXIT_FAILED,
                             "LD_PRELOAD cannot hold a path with a space or a colon: %s", *library);
    free(path);
    return status;
}

/* Ours goes last, because a sanitizer's library refuses to run unless it is the first. */
static void export_library(const char *library)
{
    const char *before = getenv("LD_PRELOAD");
    char *list = before && *before ? alloc_printf("%s:%s", before, library) : alloc_string(library);

    setenv("LD_PRELOAD", list, 1);
    free(list);
}

/* Programs may spell a path as it was given, or with its links resolved. */
static bool add_root(struct record *record, const char *path)
{
    char resolved[PATH_MAX];

    return record_add_root(record, path) &&
           (!realpath(path, resolved) || record_add_root(record, resolved));
}

/* The roots are the paths that were given, or else those of the warmed and pinned datasets. */
static bool add_roots(struct record *record, const struct run *run)
{
    const json_t *paths = json_object_get(run->settings, "paths");
    const json_t *dataset;
    const json_t *path;
    bool fits = true;
    size_t i;
    size_t j;

    json_array_foreach (paths, i, path)
        fits &= add_root(record, json_string_value(path));
    json_array_foreach (json_object_get(run->status, "datasets"), i, dataset)
        if (!run->paths.count && field_flag(dataset, "warmed"))
            json_array_foreach (json_object_get(dataset, "roots"), j, path)
                fits &= !json_is_string(path) || add_root(record, json_string_value(path));
    return fits;
}

static struct record *share_record(const char *directory, const struct run *run)
{
    char *path = alloc_printf("%s/record", directory);
    struct record *record = record_create(path);

    if (record) {
        record->any_reader = run->library;
        record->check = command_option(run->command, OPTION_RUN_CHECK);
        if (!add_roots(record, run))
            output_note("the paths take over %d KiB, so opens under the last ones are not seen",
                        RECORD_ROOT_BYTES >> 10);
        setenv(RECORD_VARIABLE, path, 1);
    } else {
        output_fail(EXIT_FAILED, "cannot write %s: %s", path, strerror(errno));
    }
    free(path);
    return record;
}

static bool never_wait(void *unused)
{
    return true;
}

/*
 * The preloaded library cannot start the user's own daemon, since that would fork inside open(). So
 * we start it again when it has gone, as it does with the Slurm job that started it.
 */
static double keep_daemon_running(pid_t child, void *context)
{
    struct fc_connection *connection;

    fc_set_interrupt(never_wait, NULL); /* a frozen daemon must not delay the command's signals */
    if (fc_connect(FC_NO_WAIT, &connection, NULL) == 0)
        fc_disconnect(connection);
    fc_set_interrupt(NULL, NULL);
    return DAEMON_CHECK_SECONDS;
}

static int run_in(const char *directory, const struct run *run)
{
    char *module = alloc_printf("%s/sitecustomize.py", directory);
    char *report = alloc_printf("%s/report", directory);
    struct record *record = NULL;
    int status = EXIT_FAILED;

    if (!write_file(module, sitecustomize) && !write_file(report, ""))
        record = share_record(directory, run);
    if (record) {
        bool started;

        json_object_set_new(run->settings, "report", json_text(report));
        export_settings(directory, run->settings);
        if (run->library)
            export_library(run->library);
        status = child_run(&run->command->operands,
                           record->any_reader ? keep_daemon_running : open_files_sample, record,
                           &started);
        if (started)
            run_summary_print(report, record, run->paths.count, status);
    }
    free(module);
    free(report);
    return status;
}

static int remove_entry(const char *path, const struct stat *stat, int kind, struct FTW *position)
{
    remove(path);
    return 0;
}

static int run_patched(const struct run *run)
{
    /*
     * The directory must be absolute, because the command may change directory. It must not contain
     * a colon, which separates the entries of PYTHONPATH.
     */
    const char *base = getenv("TMPDIR");
    char *directory = alloc_printf("%s/featurecache-run-XXXXXX",
                                   base && *base == '/' && !strchr(base, ':') ? base : P_tmpdir);
    int status;

    if (mkdtemp(directory)) {
        status = run_in(directory, run);
        nftw(directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    } else {
        status = output_fail(EXIT_FAILED, "cannot make %s: %s", directory, strerror(errno));
    }
    free(directory);
    return status;
}

int verb_run(const struct command *command)
{
    const struct string_list *pins = &command->options[OPTION_RUN_PIN];
    const struct string_list *data = &command->options[OPTION_RUN_DATA];
    json_auto_t *settings =
        json_pack("{s[] sb}", "paths", "check", command_option(command, OPTION_RUN_CHECK) != NULL);
    struct run run = {.command = command, .settings = settings};

    /* Pins go first, so that a warm does not take their room. */
    for (size_t i = 0; i < pins->count; i++)
        path_list_add(&run.paths, pins->items[i]);
    for (size_t i = 0; i < data->count; i++)
        path_list_add(&run.paths, data->items[i]);

    int status = remote_add_strings(settings, "paths", &run.paths);
    if (!status && command_option(command, OPTION_RUN_ANY_READER))
        status = find_library(&run.library);
    if (!status)
        status = prepare_cache(&run);
    if (!status)
        status = run_patched(&run);
    free(run.library);
    json_decref(run.status);
    string_list_clear(&run.paths);
    return status;
}
