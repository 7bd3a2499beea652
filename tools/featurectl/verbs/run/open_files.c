#include "tools/featurectl/verbs/run/open_files.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/run/process.h"
#include "client/run/reads.h"
#include "daemon/common/alloc.h"
#include "proto/clock.h"

static const double MIN_PAUSE_SECONDS = 0.02;
static const double MAX_PAUSE_SECONDS = 10;
static const double PAUSE_PER_WORK = 200; /* so that sampling takes 0.5% of one CPU */

static bool count_fd(int directory, const char *name, void *record)
{
    char target[PATH_MAX] = "";
    char absolute[PATH_MAX];
    struct stat link;
    struct statx file;

    /* AT_STATX_DONT_SYNC, because we must not wait for a server: we forward signals. */
    if (readlinkat(directory, name, target, sizeof target - 1) > 0 && *target == '/' &&
        record_covers(record, AT_FDCWD, target, absolute) && !reads_include(record, absolute) &&
        fstatat(directory, name, &link, AT_SYMLINK_NOFOLLOW) == 0 && !(link.st_mode & S_IWUSR) &&
        statx(directory, name, AT_STATX_DONT_SYNC, STATX_TYPE, &file) == 0 &&
        S_ISREG(file.stx_mode))
        reads_count_seen_open(record, absolute);
    return false;
}

static void sample_tree(pid_t process, struct record *record)
{
    char *pattern = alloc_printf("/proc/%d/task/*/children", process);
    char *word = NULL;
    size_t size = 0;
    glob_t lists = {0};

    process_visit_fds(process, count_fd, record);
    glob(pattern, GLOB_NOSORT, NULL, &lists);
    for (size_t i = 0; i < lists.gl_pathc; i++) {
        FILE *children = fopen(lists.gl_pathv[i], "re");

        if (!children)
            continue;
        while (getdelim(&word, &size, ' ', children) > 0)
            sample_tree((pid_t)strtol(word, NULL, 10), record);
        fclose(children);
    }
    globfree(&lists);
    free(word);
    free(pattern);
}

double open_files_sample(pid_t child, void *context)
{
    double began = clock_now();

    sample_tree(child, context);

    double pause = PAUSE_PER_WORK * (clock_now() - began);
    return MIN(MAX(pause, MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS);
}
