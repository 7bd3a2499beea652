/*
 * run. Python imports `sitecustomize` when it starts. So we put a directory with our own module of
 * that name first on PYTHONPATH, and every interpreter under the command loads it. FEATURECACHE_RUN
 * tells each one which paths to patch and where to append its report. The command runs even if the
 * daemon cannot be reached.
 */
#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"
#include "tools/featurectl/base/field.h"
#include "tools/featurectl/base/output.h"
#include "tools/featurectl/remote/job.h"
#include "tools/featurectl/remote/remote.h"
#include "tools/featurectl/verbs/run/child.h"
#include "tools/featurectl/verbs/run/run_summary.h"
#include "tools/featurectl/verbs/verbs.h"

extern const char sitecustomize[];
__asm__(".pushsection .rodata\n"
        "sitecustomize: .incbin \"" SITECUSTOMIZE_PATH "\"\n"
        ".byte 0\n"
        ".popsection");

/* Starts a warm, or a pin that lasts until this process exits. Returns an exit status. */
static int start_fetch(const char *path, bool pin, json_t **job)
{
    json_auto_t *request = json_pack("{ss s[s] sb sb}", "verb", "warm", "targets", path, "pin", pin,
                                     "while_connected", pin);
    int status = remote_request(request, job);

    if (!status)
        status = pin ? job_follow(job) : job_wait(job, JOB_FIRST_WAIT_SECONDS);
    if (!status && job_has_ended(*job))
        output_failures(*job);
    return status;
}

static int fetch(const char *path, bool pin)
{
    json_auto_t *job = NULL;
    json_auto_t *warm = NULL;
    int status = start_fetch(path, pin, &job);

    if (status || !*field_text(job, "refusal"))
        return status;
    output_note("%s", field_text(job, "refusal"));
    output_note("going on without a pin, and caching what fits");
    return start_fetch(path, false, &warm);
}

/* The first `pinned` paths are pinned. Returns a negative status if interrupted, and else 0. */
static int prepare_cache(const struct string_list *paths, size_t pinned)
{
    json_auto_t *request = remote_new_request("status");
    json_auto_t *reply = NULL;
    struct error error;

    remote_may_start_daemon();
    if (remote_ask(request, &reply, &error)) {
        output_note("%s", error.text);
        output_note("running the command without the cache");
        return 0;
    }
    for (size_t i = 0; i < paths->count; i++) {
        int status = fetch(paths->items[i], i < pinned);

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

static int run_in(const char *directory, const struct command *command, json_t *settings)
{
    char *module = alloc_printf("%s/sitecustomize.py", directory);
    char *report = alloc_printf("%s/report", directory);
    int status = write_file(module, sitecustomize);

    if (!status)
        status = write_file(report, "");
    if (!status) {
        bool started;

        json_object_set_new(settings, "report", json_text(report));
        export_settings(directory, settings);
        status = child_run(&command->operands, &started);
        if (started)
            run_summary_print(report, json_array_size(json_object_get(settings, "paths")), status);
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

static int run_patched(const struct command *command, json_t *settings)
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
        status = run_in(directory, command, settings);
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
    struct string_list paths = {0};

    /* Pins go first, so that a warm does not take their room. */
    for (size_t i = 0; i < pins->count; i++)
        path_list_add(&paths, pins->items[i]);
    for (size_t i = 0; i < data->count; i++)
        path_list_add(&paths, data->items[i]);

    int status = remote_add_strings(settings, "paths", &paths);
    if (!status)
        status = prepare_cache(&paths, pins->count);
    if (!status)
        status = run_patched(command, settings);
    string_list_clear(&paths);
    return status;
}
