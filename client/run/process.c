#include "client/run/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PROC_PATH_SIZE = 32 };

bool process_visit_fds(pid_t process, bool (*visit)(int directory, const char *name, void *context),
                       void *context)
{
    char path[PROC_PATH_SIZE];
    bool found = false;

    snprintf(path, sizeof path, "/proc/%d/fd", process);
    DIR *fds = opendir(path);
    if (!fds)
        return false;

    int directory = dirfd(fds);
    for (const struct dirent *entry; directory >= 0 && !found && (entry = readdir(fds));)
        found = *entry->d_name != '.' && visit(directory, entry->d_name, context);
    closedir(fds);
    return found;
}

/* The mode of the link itself says how the file was opened. */
static bool is_writer_of(int directory, const char *name, void *context)
{
    const struct stat *file = context;
    struct stat link;
    struct statx target;

    /* Without AT_STATX_DONT_SYNC, NFS would first write out the file's dirty pages. */
    return fstatat(directory, name, &link, AT_SYMLINK_NOFOLLOW) == 0 && link.st_mode & S_IWUSR &&
           statx(directory, name, AT_STATX_DONT_SYNC, STATX_INO, &target) == 0 &&
           target.stx_ino == file->st_ino && S_ISREG(target.stx_mode);
}

bool process_writes_to(pid_t process, const struct stat *file)
{
    return process_visit_fds(process, is_writer_of, (void *)file);
}

/* A line is "addresses permissions offset device inode path". */
static bool is_writable_map_of(const char *line, const struct stat *file)
{
    const char *field = strchr(line, ' ');

    if (!field || strncmp(field, " rw-s ", strlen(" rw-s ")) != 0)
        return false;
    for (int skipped = 0; field && skipped < 3; skipped++)
        field = strchr(field + 1, ' ');
    return field && strtoull(field, NULL, 10) == file->st_ino;
}

bool process_maps_for_writing(pid_t process, const struct stat *file)
{
    char path[PROC_PATH_SIZE];
    char *line = NULL;
    size_t size = 0;
    bool found = false;

    snprintf(path, sizeof path, "/proc/%d/maps", process);
    FILE *maps = fopen(path, "re");
    if (!maps)
        return false;
    while (!found && getline(&line, &size, maps) > 0)
        found = is_writable_map_of(line, file);
    free(line);
    fclose(maps);
    return found;
}
