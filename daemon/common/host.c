/*
 * Any cgroup from ours up to the root can reach its limit first, so each one is compared with its
 * own limit. Of the page cache, only the file LRU lists count as reclaimable. The "cache" and
 * "file" statistics would be wrong, because they include shared memory, and so the arena.
 */
#include "daemon/common/host.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "daemon/common/alloc.h"
#include "proto/path.h"

enum { TEXT_SIZE = 8192 };

enum group_file {
    HARD_LIMIT,
    SOFT_LIMIT, /* without swap, a group above memory.high almost stops */
    USAGE,
    STATISTICS,
    GROUP_FILES,
};

struct hierarchy {
    const char *mount;
    const char *files[GROUP_FILES];
    const char *reclaimable[3];
};

static const struct hierarchy V1 = {
    "/sys/fs/cgroup/memory",
    {"memory.limit_in_bytes", NULL, "memory.usage_in_bytes", "memory.stat"},
    {"total_active_file ", "total_inactive_file "},
};

static const struct hierarchy V2 = {
    "/sys/fs/cgroup",
    {"memory.max", "memory.high", "memory.current", "memory.stat"},
    {"active_file ", "inactive_file ", "slab_reclaimable "},
};

struct group {
    int files[GROUP_FILES]; /* -1 for one that is not there */
};

struct host {
    char *root;
    int meminfo;
    int cgroup;
    int status;

    char membership[TEXT_SIZE]; /* /proc/self/cgroup, when `groups` were opened */
    const struct hierarchy *hierarchy;
    struct group *groups; /* ours first */
    size_t group_count;
};

static int open_in(const char *directory, const char *name)
{
    char *path = alloc_printf("%s/%s", directory, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    free(path);
    return fd;
}

static char *read_text(int fd, char text[TEXT_SIZE])
{
    ssize_t length = fd < 0 ? 0 : pread(fd, text, TEXT_SIZE - 1, 0);

    text[length < 0 ? 0 : length] = '\0';
    return text;
}

/*
 * The number after `label` at the start of a line. If there is none, as with "max", returns
 * `otherwise`.
 */
static uint64_t field(const char *text, const char *label, uint64_t otherwise)
{
    for (const char *at = text; (at = strstr(at, label)); at++) {
        if (at == text || at[-1] == '\n') {
            char *end;
            uint64_t number = strtoull(at + strlen(label), &end, 10);

            return end == at + strlen(label) ? otherwise : number;
        }
    }
    return otherwise;
}

static uint64_t read_number(int fd, uint64_t otherwise)
{
    char text[TEXT_SIZE];

    return field(read_text(fd, text), "", otherwise);
}

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/*
 * Lines are "ID:CONTROLLERS:PATH". If there is a v1 memory controller, it is the one in effect,
 * even when v2 is mounted too.
 */
static const char *find_membership(char *lines, const struct hierarchy **hierarchy)
{
    const char *unified = "";

    for (char *line; (line = strsep(&lines, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (!line)
            continue;
        if (!*controllers)
            unified = line;
        for (const char *name; (name = strsep(&controllers, ","));) {
            if (strcmp(name, "memory") == 0) {
                *hierarchy = &V1;
                return line;
            }
        }
    }
    *hierarchy = &V2;
    return unified;
}

/*
 * A container may see the full path of its cgroup, but have only the last part of that path
 * mounted.
 */
static char *find_directory(const char *mount, const char *path)
{
    for (;; path = strchrnul(path + 1, '/')) {
        char *directory = alloc_printf("%s%s", mount, path);

        if (!*path || (!strstr(path, "/..") && access(directory, F_OK) == 0))
            return directory;
        free(directory);
    }
}

static void close_groups(struct host *host)
{
    for (size_t i = 0; i < host->group_count; i++)
        for (int file = 0; file < GROUP_FILES; file++)
            if (host->groups[i].files[file] >= 0)
                close(host->groups[i].files[file]);
    free(host->groups);
    host->groups = NULL;
    host->group_count = 0;
}

/* Returns false if a file that is there could not be opened. */
static bool open_group(struct host *host, const char *directory)
{
    bool whole = true;

    host->groups = alloc_grow(host->groups, host->group_count, sizeof *host->groups);
    struct group *group = &host->groups[host->group_count++];
    for (int file = 0; file < GROUP_FILES; file++) {
        const char *name = host->hierarchy->files[file];

        group->files[file] = name ? open_in(directory, name) : -1;
        if (name && group->files[file] < 0 && (errno == EMFILE || errno == ENFILE))
            whole = false;
    }
    return whole;
}

/* A process can be moved to another cgroup at any time. */
static void follow_membership(struct host *host)
{
    char text[TEXT_SIZE];
    bool whole = true;

    if (strcmp(read_text(host->cgroup, text), host->membership) == 0)
        return;
    memcpy(host->membership, text, strlen(text) + 1);
    close_groups(host);

    const char *path = find_membership(text, &host->hierarchy);
    char *mount = alloc_printf("%s%s", host->root, host->hierarchy->mount);
    char *directory = find_directory(mount, path);
    path_normalize(directory);
    for (; path_is_under(directory, mount); directory[path_parent_length(directory)] = '\0')
        whole &= open_group(host, directory);
    if (!whole)
        host->membership[0] = '\0';
    free(directory);
    free(mount);
}

static void measure_group(const struct host *host, const struct group *group, uint64_t ram,
                          struct host_memory *memory)
{
    char statistics[TEXT_SIZE];
    uint64_t limit = least(read_number(group->files[HARD_LIMIT], UINT64_MAX),
                           read_number(group->files[SOFT_LIMIT], UINT64_MAX));

    /*
     * Reading the statistics is slow, so skip a group that has no limit. The exception is our own
     * group in v1: its statistics give the limit of ancestors that we cannot see.
     */
    if (limit >= ram && !(host->hierarchy == &V1 && group == host->groups))
        return;
    read_text(group->files[STATISTICS], statistics);
    limit = least(limit, field(statistics, "hierarchical_memory_limit ", UINT64_MAX));
    if (limit >= ram)
        return;

    uint64_t used = read_number(group->files[USAGE], 0);
    for (size_t i = 0; i < 3 && host->hierarchy->reclaimable[i]; i++)
        used -= least(used, field(statistics, host->hierarchy->reclaimable[i], 0));
    memory->total = least(memory->total, limit);
    memory->available = least(memory->available, limit - least(limit, used));
}

struct host_memory host_measure(struct host *host)
{
    char text[TEXT_SIZE];
    struct sysinfo system = {0};

    if (host->meminfo < 0)
        host->meminfo = open_in(host->root, "proc/meminfo");
    if (host->cgroup < 0)
        host->cgroup = open_in(host->root, "proc/self/cgroup");
    if (host->status < 0)
        host->status = open_in(host->root, "proc/self/status");
    if (!*read_text(host->meminfo, text))
        sysinfo(&system);

    uint64_t ram = field(text, "MemTotal:", system.totalram / 1024 * system.mem_unit) * 1024;
    struct host_memory memory = {
        .total = ram,
        .available = field(text, "MemAvailable:", system.freeram / 1024 * system.mem_unit) * 1024,
    };
    follow_membership(host);
    for (size_t i = 0; i < host->group_count; i++)
        measure_group(host, &host->groups[i], ram, &memory);
    memory.own_heap = field(read_text(host->status, text), "RssAnon:", 0) * 1024;
    return memory;
}

struct host *host_new(const char *root)
{
    struct host *host = alloc_one(struct host);

    host->root = alloc_string(root);
    host->meminfo = host->cgroup = host->status = -1;
    return host;
}

void host_free(struct host *host)
{
    if (!host)
        return;
    close_groups(host);
    if (host->meminfo >= 0)
        close(host->meminfo);
    if (host->cgroup >= 0)
        close(host->cgroup);
    if (host->status >= 0)
        close(host->status);
    free(host->root);
    free(host);
}

struct host_memory host_memory(void)
{
    static struct host *machine;

    if (!machine)
        machine = host_new("");
    return host_measure(machine);
}
