#include "daemon/server/status.h"

#include <unistd.h>

#include "daemon/cache/catalog/client.h"
#include "daemon/cache/freshness/sweep.h"
#include "daemon/disk/disk.h"

static json_t *describe_memory(const struct cache *cache)
{
    json_t *memory = json_build("{}");

    json_put_count(memory, "capacity", cache->settings->capacity);
    json_put_count(memory, "used", cache->arena.used);
    json_put_count(memory, "pinned", (uint64_t)cache->totals.pinned_bytes);
    json_put_count(memory, "held", cache->arena.held);
    json_put_count(memory, "reserve", cache->settings->reserve);
    json_put_count(memory, "available", cache->available);
    return memory;
}

static json_t *describe_disk(const struct disk *disk)
{
    if (!disk)
        return json_null();

    struct disk_report report = disk_report(disk);
    json_t *description = json_build("{so}", "fault", json_text(report.fault));
    json_put_count(description, "capacity", report.capacity);
    json_put_count(description, "used", report.used);
    json_put_count(description, "files", report.files);
    json_put_count(description, "read_bytes", report.read_bytes);
    json_put_count(description, "damaged", report.damaged);
    return description;
}

static void describe_sources(const struct sources *sources, json_t *status)
{
    json_t *list = json_build("[]");
    struct source_report report;
    uint64_t bytes = 0;

    for (size_t i = 0; sources_report(sources, i, &report); i++) {
        json_t *source = json_build("{so ss sb so}", "prefix", json_text(report.prefix), "method",
                                    report.method, "up", report.up, "note", json_text(report.note));

        json_put_count(source, "bytes", report.bytes);
        json_put_count(source, "errors", report.errors);
        json_push(list, source);
        bytes += report.bytes;
    }
    json_put_count(status, "source_bytes", bytes);
    json_put(status, "sources", list);
}

json_t *status_describe(struct cache *cache)
{
    json_t *status = json_build("{ss si sI sf so}", "version", FEATURECACHE_VERSION, "pid",
                                getpid(), "uid", (json_int_t)geteuid(), "uptime_seconds",
                                clock_now() - cache->started_at, "memory", describe_memory(cache));

    clients_scan(cache, 0);
    json_put_count(status, "files", (uint64_t)cache->totals.resident_files);
    json_put_count(status, "clients", clients_count_sessions(cache));
    json_put_count(status, "hits", cache->counters.hits);
    json_put_count(status, "misses", cache->counters.misses);
    json_put_count(status, "evictions", cache->counters.evictions);
    json_put_count(status, "changes", cache->counters.changes);
    json_put(status, "revalidate_seconds", json_real(cache->settings->revalidate));
    json_put(status, "sweep_age_seconds", json_real(sweep_age(cache)));
    describe_sources(cache->sources, status);
    json_put(status, "disk", describe_disk(cache->disk));
    return status;
}
