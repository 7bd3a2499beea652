#include "tools/featurectl/verbs/doctor/probe.h"

#include <errno.h>
#include <ftw.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

enum { OPEN_DIRECTORIES = 32 };

/* Shared with the child, and static because nftw() passes no context. */
static struct {
    _Atomic uint64_t steps;
    struct probe_answer answer;
    struct error error;
} *notes;

static int count_entry(const char *path, const struct stat *entry, int kind, struct FTW *position)
{
    struct stat target;

    notes->steps++;
    if (kind == FTW_DNR || kind == FTW_NS)
        return -error_from_errno(&notes->error, "%s", path);
    if (kind == FTW_SL && stat(path, &target) == 0)
        entry = &target;
    if (S_ISREG(entry->st_mode)) {
        notes->answer.files++;
        notes->answer.bytes += (uint64_t)entry->st_size;
    }
    return 0;
}

static int count_tree(const char *path)
{
    char real[PATH_MAX];
    int result = realpath(path, real) ? nftw(real, count_entry, OPEN_DIRECTORIES, FTW_PHYS) : -1;

    return result < 0 ? error_from_errno(&notes->error, "%s", path) : -result;
}

static int count_space(const char *path)
{
    struct statvfs space;

    if (statvfs(path, &space) < 0)
        return error_from_errno(&notes->error, "%s", path);
    notes->answer.free_bytes = (uint64_t)space.f_bavail * space.f_frsize;
    notes->answer.total_bytes = (uint64_t)space.f_blocks * space.f_frsize;
    return 0;
}

/* `lifeline` hangs up when the child ends. */
static int await(pid_t child, int lifeline, const char *path, struct error *error)
{
    struct pollfd ended = {.fd = lifeline};

    for (uint64_t seen = 0; poll(&ended, 1, PROBE_TIMEOUT_SECONDS * 1000) <= 0;) {
        if (notes->steps == seen) {
            kill(child, SIGKILL);
            return error_set(error, -ETIMEDOUT, "%s: its file system has not answered for %d s",
                             path, PROBE_TIMEOUT_SECONDS);
        }
        seen = notes->steps;
    }
    waitpid(child, NULL, 0);
    *error = notes->error;
    return error->code;
}

static int ask(int (*count)(const char *), const char *path, struct probe_answer *answer,
               struct error *error)
{
    int lifeline[2];

    notes = mmap(NULL, sizeof *notes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (notes == MAP_FAILED)
        return error_from_errno(error, "cannot look at %s", path);

    int result = pipe(lifeline) ? error_from_errno(error, "cannot look at %s", path) : 0;
    if (!result) {
        error_set(&notes->error, -ECANCELED, "%s: the look at it was cut short", path);
        pid_t child = fork();
        if (child == 0) {
            /* Stuck in the kernel, it would otherwise keep whoever reads our output waiting. */
            close(STDOUT_FILENO);
            close(STDERR_FILENO);
            notes->error.code = count(path);
            _exit(0);
        }
        result = child < 0 ? error_from_errno(error, "cannot look at %s", path) : 0;
        close(lifeline[1]);
        if (!result)
            result = await(child, lifeline[0], path, error);
        close(lifeline[0]);
    }
    *answer = result ? (struct probe_answer){0} : notes->answer;
    munmap(notes, sizeof *notes);
    return result;
}

int probe_tree(const char *path, struct probe_answer *answer, struct error *error)
{
    return ask(count_tree, path, answer, error);
}

int probe_space(const char *path, struct probe_answer *answer, struct error *error)
{
    return ask(count_space, path, answer, error);
}
