/*
 * doctor prints a row for each part of the host, warns of what would slow a run, and says whether
 * the data fits.
 */
#include <stdarg.h>
#include <stdlib.h>

#include "proto/pages.h"
#include "proto/units.h"
#include "tools/featurectl/base/field.h"
#include "tools/featurectl/base/layout.h"
#include "tools/featurectl/base/output.h"
#include "tools/featurectl/verbs/doctor/machine.h"
#include "tools/featurectl/verbs/doctor/paging.h"
#include "tools/featurectl/verbs/doctor/verdict.h"
#include "tools/featurectl/verbs/verbs.h"

#define SMALL_SHM (1ULL << 30)

enum {
    LABEL_WIDTH = 10,
    MOST_RANKS = 1 << 16,
    FULL_NFS_READ = 1 << 20,
};

#define row(label, ...) output_prose(label, LABEL_WIDTH, __VA_ARGS__)

PRINTF_LIKE(2) static void warn(json_t *survey, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    json_t *warning = json_vsprintf(format, arguments);
    va_end(arguments);
    row("  warning", "%s", json_string_value(warning));
    json_array_append_new(json_object_get(survey, "warnings"), warning);
}

static void show_cpu(json_t *survey)
{
    const json_t *cpu = json_object_get(survey, "cpu");
    uint64_t cores = field_count(cpu, "cores");
    uint64_t usable = field_count(cpu, "usable_cores");

    row("CPU", "%s, %s usable here, load %.1f", layout_count(cores, "core").text,
        layout_number(usable).text, field_real(cpu, "load"));
    if (field_real(cpu, "load") > (double)cores)
        warn(survey, "The host is overloaded, so your ranks will wait for a core.");
    if (field_count(survey, "ranks") > usable)
        warn(survey, "There are more ranks than cores.");
}

static void show_memory(json_t *survey)
{
    const json_t *memory = json_object_get(survey, "memory");
    uint64_t swap = field_count(memory, "swap");

    row("RAM", "%s available of %s%s, %s swap", units_size(field_count(memory, "available")).text,
        units_size(field_count(memory, "total")).text,
        field_flag(memory, "limited_by_cgroup") ? " (a cgroup's limit)" : "",
        swap ? units_size(swap).text : "no");
    if (field_count(memory, "available") < field_count(memory, "total") / 10)
        warn(survey, "Less than a tenth of the RAM is available.");
    if (field_count(survey, "numa_nodes") > 1)
        row("NUMA", "%s nodes; the cache is spread over them",
            layout_number(field_count(survey, "numa_nodes")).text);
    else
        row("NUMA", "1 node");
}

static void show_gpus(json_t *survey)
{
    const json_t *gpus = json_object_get(survey, "gpus");
    size_t count = json_array_size(gpus);

    if (count)
        row("GPUs", "%zu x %s", count, json_string_value(json_array_get(gpus, 0)));
    else
        row("GPUs", "none found");
    if (count && field_count(survey, "ranks") > count)
        warn(survey, "There are more ranks than GPUs.");
}

/* Returns the speed of the fastest port in bytes a second, or 0. */
static double show_network(const json_t *ports)
{
    const json_t *port;
    double fastest = 0;
    size_t i;

    json_array_foreach (ports, i, port) {
        double megabits = field_real(port, "megabits");

        if (megabits > 0)
            row(i ? "" : "Network", "%s: %g Gbit/s, MTU %.0f", field_text(port, "name"),
                megabits / 1000, field_real(port, "mtu"));
        else
            row(i ? "" : "Network", "%s: speed unknown, MTU %.0f", field_text(port, "name"),
                field_real(port, "mtu"));
        fastest = megabits > fastest ? megabits : fastest;
    }
    if (!json_array_size(ports))
        row("Network", "no port is up");
    return fastest * 1e6 / 8;
}

static void show_space(json_t *survey)
{
    const json_t *disks = json_object_get(survey, "disks");
    const json_t *shm = json_object_get(survey, "shm");
    const json_t *disk;
    size_t i;

    json_array_foreach (disks, i, disk)
        row(i ? "" : "Disk", "%s: %s free of %s", field_text(disk, "path"),
            units_size(field_count(disk, "free")).text,
            units_size(field_count(disk, "total")).text);
    if (!json_array_size(disks))
        row("Disk", "no local disk to write to");
    row("/dev/shm", "%s free of %s", units_size(field_count(shm, "free")).text,
        units_size(field_count(shm, "total")).text);
    if (field_count(shm, "free") < SMALL_SHM)
        warn(survey, "That is little for DataLoader workers and NCCL. The cache needs none.");
}

static void show_mounts(json_t *survey)
{
    const json_t *mounts = json_object_get(survey, "mounts");
    const json_t *mount;
    size_t i;

    json_array_foreach (mounts, i, mount) {
        uint64_t rsize = field_count(mount, "rsize");

        if (field_count(mount, "version") && field_text(mount, "type")[0] == 'n')
            row(i ? "" : "Mounts", "%s: NFSv%.0f from %s, %s reads", field_text(mount, "path"),
                field_real(mount, "version"), field_text(mount, "server"), units_size(rsize).text);
        else
            row(i ? "" : "Mounts", "%s: %s", field_text(mount, "path"), field_text(mount, "type"));
        if (rsize && rsize < FULL_NFS_READ / 4)
            warn(survey, "Reads this small make warming %s slow.", field_text(mount, "path"));
    }
    if (!json_array_size(mounts))
        row("Mounts", "no network file system");
}

static void show_daemon(json_t *survey)
{
    const json_t *daemon = json_object_get(survey, "daemon");
    const json_t *memory = json_object_get(daemon, "memory");
    const char *fault = field_text(json_object_get(daemon, "disk"), "fault");
    const json_t *source;
    size_t i;

    if (!memory) {
        row("Daemon", "none reached; warm, pin, run and Python start your own");
        return;
    }
    row("Daemon", "pid %.0f, %s used of %s, %s pinned", field_real(daemon, "pid"),
        units_size(field_count(memory, "used")).text,
        units_size(field_count(memory, "capacity")).text,
        units_size(field_count(memory, "pinned")).text);
    json_array_foreach (json_object_get(daemon, "sources"), i, source)
        if (!field_flag(source, "up"))
            warn(survey, "The source %s is down.", field_text(source, "prefix"));
    if (*fault)
        warn(survey, "The disk tier is off: %s", fault);
}

static void show_paging(json_t *survey)
{
    json_t *paging = paging_survey(survey);
    uint64_t size = field_count(paging, "size");

    json_object_set_new(survey, "huge_pages", paging);
    if (size) {
        row("Pages", "the cache gets huge pages of %s", units_size(size).text);
        return;
    }
    row("Pages", "the cache gets only pages of %s", units_size(page_size()).text);
    if (*field_text(paging, "cure"))
        warn(survey,
             "Without huge pages a first pass over the data can take twice as long, and each "
             "process "
             "needs up to %s of page tables. This gives huge pages to the files that are cached "
             "next: %s",
             units_size(field_count(paging, "page_table_bytes")).text, field_text(paging, "cure"));
}

static void show_verdict(const json_t *survey, double port_rate)
{
    const json_t *data = json_object_get(survey, "data");
    const json_t *verdict = json_object_get(survey, "verdict");
    struct piece amount = layout_amount(field_count(data, "files"), field_count(data, "bytes"));
    double seconds = port_rate > 0 ? field_real(data, "bytes") / port_rate : 0;
    const json_t *advice;
    size_t i;

    if (seconds >= 1)
        row("Data", "%s; the network needs at least %s for that", amount.text,
            units_time(seconds).text);
    else if (field_count(data, "files"))
        row("Data", "%s", amount.text);
    output_gap();
    row("Verdict", "%s", field_text(verdict, "text"));
    json_array_foreach (json_object_get(verdict, "advice"), i, advice)
        output_prose("          -", LABEL_WIDTH + 2, "%s", json_string_value(advice));
}

int verb_doctor(const struct command *command)
{
    const char *typed = command_option(command, OPTION_RANKS);
    char *end = NULL;
    long ranks = typed ? strtol(typed, &end, 10) : 0;

    if (typed && (*end || ranks < 1 || ranks > MOST_RANKS))
        return command_misuse(command, "--ranks %s: give a whole number from 1 to %d", typed,
                              MOST_RANKS);

    json_auto_t *survey = machine_survey();
    size_t gpus = json_array_size(json_object_get(survey, "gpus"));
    struct string_list paths = {0};

    field_add(survey, "ranks", typed ? (size_t)ranks : gpus + !gpus);
    json_object_set_new(survey, "warnings", json_array());
    show_cpu(survey);
    show_memory(survey);
    show_gpus(survey);
    double port_rate = show_network(json_object_get(survey, "network"));
    show_space(survey);
    show_mounts(survey);

    for (size_t i = 0; i < command->operands.count; i++)
        path_list_add(&paths, command->operands.items[i]);
    path_list_drop_nested(&paths);
    int status = verdict_reach(survey, &paths);
    string_list_clear(&paths);

    show_daemon(survey);
    show_paging(survey);
    show_verdict(survey, port_rate);
    output_document(survey);
    return status;
}
