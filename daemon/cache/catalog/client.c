#include "daemon/cache/catalog/client.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"

/* A client can write any number in its report. A larger step is ignored, to protect the sum. */
static const uint64_t MAX_NEW_HITS = 1ULL << 36;

/* Never 0, which stands for "not touched". */
static uint32_t tenths(double seconds)
{
    return (uint32_t)(uint64_t)(seconds * 10) | 1;
}

struct client *client_new(struct catalog *catalog, const struct identity *identity, pid_t pid,
                          struct mount_view *view)
{
    struct client *client = alloc_one(struct client);

    client->principal = principal_connect(catalog, identity, view);
    client->pid = pid;
    client->connected_at = clock_now();
    list_append(&catalog->clients, &client->link);
    return client;
}

void client_touch(struct client *client, uint32_t mark)
{
    double now = clock_now();

    client->touched_at[mark] = tenths(now);
    client->principal->catalog->mark_used_at[mark] = now;
}

static void scan(struct client *client)
{
    struct report_page *report = client->report.base;
    uint64_t hits = report ? atomic_load_explicit(&report->hits, memory_order_relaxed) : 0;

    if (hits == client->hits)
        return;
    if (hits - client->hits < MAX_NEW_HITS)
        client->principal->catalog->counters.hits += hits - client->hits;
    client->hits = hits;
    for (uint32_t mark = 0; mark < REPORT_MARKS; mark++) {
        if (atomic_load_explicit(&report->touched[mark], memory_order_relaxed)) {
            atomic_store_explicit(&report->touched[mark], 0, memory_order_relaxed);
            client_touch(client, mark);
        }
    }
}

static void collect_views(struct catalog *catalog, const struct client *client)
{
    uint8_t viewed[REPORT_VIEW_SLOTS];
    const struct report_page *report = client->report.base;

    if (!report)
        return;
    /* One copy is much faster than an atomic load for each flag, and they are only hints. */
    memcpy(viewed, (const void *)report->viewed, sizeof viewed);
    for (size_t slot = 0; slot < REPORT_VIEW_SLOTS; slot++)
        catalog->viewed[slot] |= viewed[slot];
}

void client_leave(struct client *client)
{
    list_remove(&client->link);
    principal_disconnect(client->principal);
    if (!client_is_session(client))
        return;
    scan(client);
    shm_clear(&client->report);
    principal_end_session(client->principal);
}

void client_free(struct client *client)
{
    principal_unref(client->principal);
    free(client);
}

int client_begin_session(struct client *client, struct error *error)
{
    if (client_is_session(client))
        return 0;
    if (shm_create("featurecache-report", sizeof(struct report_page), SHM_CLIENT_WRITES,
                   &client->report, error) < 0 ||
        principal_begin_session(client->principal, error) < 0) {
        shm_clear(&client->report);
        return error->code;
    }
    return 0;
}

uint64_t client_mapped_bytes(const struct client *client)
{
    const struct report_page *report = client->report.base;

    return report ? report->mapped_bytes & INT64_MAX : 0;
}

void client_count_miss(struct client *client)
{
    client->misses++;
    client->principal->catalog->counters.misses++;
}

void clients_scan(struct catalog *catalog, double seconds)
{
    double now = clock_now();

    if (now - catalog->clients_scanned_at < seconds)
        return;
    catalog->clients_scanned_at = now;
    memset(catalog->viewed, 0, sizeof catalog->viewed);
    list_for_each (client, &catalog->clients, struct client, link) {
        scan(client);
        collect_views(catalog, client);
    }
}

bool clients_of_others_are_reading(const struct catalog *catalog, uid_t uid, uint32_t mark,
                                   double seconds)
{
    double now = clock_now();

    if (now - catalog->mark_used_at[mark] > seconds)
        return false;
    list_for_each (client, &catalog->clients, struct client, link)
        if (client->principal->identity.uid != uid && client->touched_at[mark] &&
            tenths(now) - client->touched_at[mark] <= seconds * 10)
            return true;
    return false;
}

bool clients_are_reading(const struct catalog *catalog, uint32_t mark, double seconds)
{
    return clients_of_others_are_reading(catalog, (uid_t)-1, mark, seconds);
}

size_t clients_count_sessions(const struct catalog *catalog)
{
    size_t count = 0;

    list_for_each (client, &catalog->clients, struct client, link)
        count += client_is_session(client);
    return count;
}
