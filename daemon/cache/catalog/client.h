/*
 * A client is one connection: whose it is, and which datasets it has been reading. Each process
 * makes one of its connections a session. That gives it the index, and a shared page in which it
 * reports its hits.
 */
#pragma once

#include "daemon/cache/catalog/principal.h"

/* Seconds. Before a segment is chosen to be freed, the clients' reports are at most this old. */
#define CLIENT_REPORT_MAX_AGE 0.01

struct client {
    struct list link;
    struct principal *principal;
    pid_t pid;
    double connected_at;
    uint64_t hits;
    uint64_t misses;
    uint64_t copies;                   /* replies with rows of a file that was in RAM */
    struct shm report;                 /* empty unless this is a session */
    uint32_t touched_at[REPORT_MARKS]; /* tenths of a second on clock_now(), or 0 */
};

struct client *client_new(struct catalog *catalog, const struct identity *identity, pid_t pid,
                          struct mount_view *view);

/* The connection has closed. Requests that are in flight may go on using the client until freed. */
void client_leave(struct client *client);
void client_free(struct client *client);

/* Makes this a session, if it is not one yet. */
int client_begin_session(struct client *client, struct error *error);

static inline bool client_is_session(const struct client *client)
{
    return client->report.base;
}

/* The client reports this figure itself, so it is only a hint. */
uint64_t client_mapped_bytes(const struct client *client);

void client_touch(struct client *client, uint32_t mark);
void client_count_miss(struct client *client);

/* Reads every session's report page, unless that was done in the last `seconds`. */
void clients_scan(struct catalog *catalog, double seconds);

/* Whether a client that is still connected has read under this mark in the last `seconds`. */
bool clients_are_reading(const struct catalog *catalog, uint32_t mark, double seconds);

/* The same, for the clients of every user but `uid`. */
bool clients_of_others_are_reading(const struct catalog *catalog, uid_t uid, uint32_t mark,
                                   double seconds);

size_t clients_count_sessions(const struct catalog *catalog);
