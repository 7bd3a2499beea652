#include "daemon/server/metrics.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/http.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"
#include "daemon/server/describe.h"

enum {
    MAX_HEADER_BYTES = 8192,
    TIMEOUT_SECONDS = 10,
};

/* Each is a key of describe_daemon(). A key in "sources" is summed over all the sources. */
static const struct metric {
    const char *name;
    const char *section;
    const char *key;
    const char *help;
} metrics[] = {
    {"memory_capacity_bytes", "memory", "capacity", "Most RAM for cached files."},
    {"memory_used_bytes", "memory", "used", "RAM that the arena occupies, held memory included."},
    {"memory_pinned_bytes", "memory", "pinned", "Bytes of pinned files in RAM."},
    {"memory_held_bytes", "memory", "held", "RAM that is evicted but still mapped by a client."},
    {"memory_dead_bytes", "memory", "dead", "RAM of replaced files that has not been freed yet."},
    {"memory_available_bytes", "memory", "available",
     "RAM available on the host or in the cgroup."},
    {"files", NULL, "files", "Files in RAM."},
    {"clients", NULL, "clients", "Connected processes."},
    {"hits_total", NULL, "hits", "Reads served from mapped memory."},
    {"misses_total", NULL, "misses", "Reads that waited for a fetch or a copy."},
    {"evictions_total", NULL, "evictions", "Files evicted from RAM."},
    {"changes_total", NULL, "changes", "Files found to have changed at their source."},
    {"sweep_age_seconds", NULL, "sweep_age_seconds",
     "Age of the oldest check of a published file."},
    {"uptime_seconds", NULL, "uptime_seconds", "Time since the daemon started."},
    {"source_bytes_total", NULL, "source_bytes", "Bytes read from sources."},
    {"source_errors_total", "sources", "errors", "Lost connections, timeouts and failed reads."},
    {"sources_up", "sources", "up", "Sources that are answering."},
    {"disk_capacity_bytes", "disk", "capacity", "Most space for the disk tier."},
    {"disk_used_bytes", "disk", "used", "Space that the disk tier occupies."},
    {"disk_files", "disk", "files", "Copies in the disk tier."},
    {"disk_read_bytes_total", "disk", "read_bytes", "Bytes read from the disk tier."},
    {"disk_damaged_total", "disk", "damaged", "Copies that failed their checksum."},
};

static void write_head(struct evbuffer *text, const char *name, const char *type, const char *help)
{
    evbuffer_add_printf(text, "# HELP featurecache_%s %s\n# TYPE featurecache_%s %s\n", name, help,
                        name, type);
}

static double figure(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);

    return json_is_true(value) ? 1 : json_number_value(value);
}

static void write_metric(struct evbuffer *text, const struct metric *metric, const json_t *status)
{
    const json_t *section = metric->section ? json_object_get(status, metric->section) : status;
    double value = figure(section, metric->key);

    if (json_is_null(section))
        return;
    for (size_t i = 0; i < json_array_size(section); i++)
        value += figure(json_array_get(section, i), metric->key);
    write_head(text, metric->name, strstr(metric->name, "_total") ? "counter" : "gauge",
               metric->help);
    evbuffer_add_printf(text, "featurecache_%s %.16g\n", metric->name, value);
}

static void write_latency(struct evbuffer *text, const struct latency_histogram *latency)
{
    const char *name = "source_read_seconds";
    uint64_t count = 0;

    write_head(text, name, "histogram", "Time for one read from a source, queueing included.");
    for (int i = 0; i < LATENCY_BUCKETS; i++) {
        count += latency->buckets[i];
        evbuffer_add_printf(text, "featurecache_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name,
                            LATENCY_BASE * (1 << i), count);
    }
    count += latency->buckets[LATENCY_BUCKETS];
    evbuffer_add_printf(text, "featurecache_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
    evbuffer_add_printf(text, "featurecache_%s_sum %.9g\n", name, latency->sum);
    evbuffer_add_printf(text, "featurecache_%s_count %" PRIu64 "\n", name, count);
}

static void on_scrape(struct evhttp_request *request, void *argument)
{
    struct cache *cache = argument;
    struct evbuffer *text = evhttp_request_get_output_buffer(request);
    json_t *status = describe_daemon(cache);

    for (size_t i = 0; i < sizeof metrics / sizeof *metrics; i++)
        write_metric(text, &metrics[i], status);
    write_latency(text, &cache->io.source_latency);
    json_decref(status);
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                      "text/plain; version=0.0.4; charset=utf-8");
    evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

int metrics_listen(struct event_base *loop, struct cache *cache, const char *address,
                   struct evhttp **http, struct error *error)
{
    const char *colon = strrchr(address, ':');
    size_t bracket = address[0] == '[';
    char *host = alloc_check(strndup(address + bracket, (size_t)(colon - address) - 2 * bracket));
    uint16_t port = (uint16_t)strtoul(colon + 1, NULL, 10);

    *http = alloc_check(evhttp_new(loop));
    evhttp_set_allowed_methods(*http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(*http, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(*http, 0);
    evhttp_set_timeout(*http, TIMEOUT_SECONDS);
    evhttp_set_cb(*http, "/metrics", on_scrape, cache);

    errno = EADDRNOTAVAIL; /* errno is not set if the host name does not resolve */
    int status = evhttp_bind_socket(*http, *host ? host : "0.0.0.0", port) == 0
                     ? 0
                     : error_from_errno(error, "cannot serve metrics at %s", address);
    free(host);
    return status;
}
