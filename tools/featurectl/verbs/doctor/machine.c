#include "tools/featurectl/verbs/doctor/machine.h"

#include <glob.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "daemon/common/alloc.h"
#include "daemon/common/file_system.h"
#include "daemon/common/host.h"
#include "proto/cpus.h"
#include "tools/featurectl/base/field.h"

enum { LINE_SIZE = 256 };

/* What follows `label` on the first line that starts with it, or "". */
static const char *read_line(const char *directory, const char *name, const char *label,
                             char line[LINE_SIZE])
{
    char *path = alloc_printf("%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    const char *value = "";

    while (file && !*value && fgets(line, LINE_SIZE, file)) {
        line[strcspn(line, "\n")] = '\0';
        if (strncmp(line, label, strlen(label)) == 0)
            value = line + strlen(label) + strspn(line + strlen(label), " \t");
    }
    if (file)
        fclose(file);
    free(path);
    return value;
}

static json_int_t read_number(const char *directory, const char *name)
{
    char line[LINE_SIZE];
    json_int_t number = strtoll(read_line(directory, name, "", line), NULL, 0);

    return number > 0 ? number : 0;
}

/* Calls `describe` for each match of the glob, and returns the results that are not NULL. */
static json_t *collect(const char *pattern, json_t *(*describe)(const char *directory))
{
    json_t *list = json_array();
    glob_t found = {0};

    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        json_array_append_new(list, describe(found.gl_pathv[i]));
    globfree(&found);
    return list;
}

static json_t *describe_cpu(void)
{
    double load = 0;

    getloadavg(&load, 1);
    return json_pack("{si si sf}", "cores", get_nprocs(), "usable_cores", (int)cpus_usable(),
                     "load", load);
}

static json_t *describe_memory(void)
{
    struct host_memory memory = host_memory();
    struct sysinfo system = {0};

    sysinfo(&system);
    return json_pack("{sI sI sI sb}", "total", (json_int_t)memory.total, "available",
                     (json_int_t)memory.available, "swap",
                     (json_int_t)system.totalswap * system.mem_unit, "limited_by_cgroup",
                     memory.total < (uint64_t)system.totalram * system.mem_unit);
}

/* Each container adds a virtual port, so show only physical ports and that of the default route. */
static json_t *describe_port(const char *directory)
{
    const char *name = strrchr(directory, '/') + 1;
    char line[LINE_SIZE];
    bool is_up = strcmp(read_line(directory, "operstate", "", line), "down") != 0;
    bool is_real = *read_line(directory, "device/uevent", "", line);
    char *row = alloc_printf("%s\t00000000\t", name);
    bool is_default_route = *read_line("/proc/net", "route", row, line);

    free(row);
    if (!is_up || !(is_real || is_default_route))
        return NULL;
    return json_pack("{so sI sI}", "name", json_text(name), "megabits",
                     read_number(directory, "speed"), "mtu", read_number(directory, "mtu"));
}

static json_t *describe_nvidia_gpu(const char *directory)
{
    char line[LINE_SIZE];

    return json_text(read_line(directory, "information", "Model:", line));
}

static json_t *describe_amd_gpu(const char *directory)
{
    char line[LINE_SIZE];
    const char *name = read_line(directory, "product_name", "", line);

    return json_text(*name ? name : "AMD GPU");
}

static json_t *describe_gpus(void)
{
    json_t *gpus = collect("/proc/driver/nvidia/gpus/*", describe_nvidia_gpu);
    json_auto_t *amd = collect("/sys/bus/pci/drivers/amdgpu/*:*", describe_amd_gpu);

    json_array_extend(gpus, amd);
    return gpus;
}

static json_t *describe_space(const char *path)
{
    struct statvfs space;

    if (statvfs(path, &space) < 0)
        space = (struct statvfs){0};

    uint64_t free_bytes = (uint64_t)space.f_bavail * space.f_frsize;
    uint64_t total_bytes = (uint64_t)space.f_blocks * space.f_frsize;
    return json_pack("{so sI sI}", "path", json_text(path), "free", (json_int_t)free_bytes, "total",
                     (json_int_t)total_bytes);
}

static json_int_t mount_number(const struct mntent *mount, const char *option)
{
    const char *found = hasmntopt(mount, option);

    return found && found[strlen(option)] == '=' ? strtoll(found + strlen(option) + 1, NULL, 10)
                                                 : 0;
}

static void add_disk(json_t *disks, json_t *seen, const struct mntent *mount)
{
    struct stat place;

    /* Count each device once. Skip mounts of a single file, such as /etc/hosts in a container. */
    if (hasmntopt(mount, "ro") || json_object_get(seen, mount->mnt_fsname) ||
        stat(mount->mnt_dir, &place) < 0 || !S_ISDIR(place.st_mode))
        return;
    json_object_set_nocheck(seen, mount->mnt_fsname, json_true());
    json_array_append_new(disks, describe_space(mount->mnt_dir));
}

/* Network mounts are described only from the mount table, so a dead server cannot block this. */
static void add_mounts(json_t *disks, json_t *remote)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    json_auto_t *seen = json_object();

    for (const struct mntent *mount; table && (mount = getmntent(table));) {
        if (file_system_is_network(mount->mnt_type, mount->mnt_fsname))
            json_array_append_new(
                remote,
                json_pack("{so ss so sI sI}", "path", json_text(mount->mnt_dir), "type",
                          mount->mnt_type, "server", json_text(mount->mnt_fsname), "version",
                          mount_number(mount, "vers"), "rsize", mount_number(mount, "rsize")));
        else if (file_system_is_one_of(mount->mnt_type,
                                       " ext3 ext4 xfs btrfs f2fs zfs bcachefs ") ||
                 (strcmp(mount->mnt_type, "overlay") == 0 && strcmp(mount->mnt_dir, "/") == 0))
            add_disk(disks, seen, mount);
    }
    if (table)
        endmntent(table);
}

json_t *machine_survey(void)
{
    json_auto_t *nodes = collect("/sys/devices/system/node/node[0-9]*", json_text);
    json_t *disks = json_array();
    json_t *mounts = json_array();

    add_mounts(disks, mounts);
    return json_pack("{so so so so so si so so}", "cpu", describe_cpu(), "memory",
                     describe_memory(), "network", collect("/sys/class/net/*", describe_port),
                     "disks", disks, "shm", describe_space("/dev/shm"), "numa_nodes",
                     (int)json_array_size(nodes), "gpus", describe_gpus(), "mounts", mounts);
}
