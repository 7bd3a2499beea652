/* A directory for one test, as a checked fixture. */
#pragma once

#include <check.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char scratch[PATH_MAX];

/* Also makes it the current directory. */
static inline void scratch_make(void)
{
    char name[] = "/var/tmp/fc-XXXXXX";

    ck_assert_ptr_nonnull(mkdtemp(name));
    ck_assert_ptr_nonnull(realpath(name, scratch));
    ck_assert_int_eq(chdir(scratch), 0);
}

static inline int scratch_unlink(const char *path, const struct stat *file, int kind,
                                 struct FTW *place)
{
    return remove(path);
}

static inline void scratch_remove(void)
{
    ck_assert_int_eq(nftw(scratch, scratch_unlink, 16, FTW_DEPTH | FTW_PHYS), 0);
}

/* Writes a file in place, and makes the directories above it. */
static inline void scratch_write(const char *path, const char *text)
{
    char above[PATH_MAX];

    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        snprintf(above, sizeof above, "%.*s", (int)(slash - path), path);
        mkdir(above, 0755);
    }
    FILE *file = fopen(path, "we");
    ck_assert_ptr_nonnull(file);
    fputs(text, file);
    ck_assert_int_eq(fclose(file), 0);
}
