/*
 * A real server and cache, over a socket pair, with a directory of four files as the only source.
 * An input is requests: a type, two bytes of length, and a body. Type 0 sends its body unframed. In
 * a body, "@" stands for the directory and "#" for the large file's version, which no fuzzer could
 * guess. Afterwards everything is evicted, and the accounts must be back at zero.
 */
#include <assert.h>
#include <event2/event.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/arena/spare_segment.h"
#include "daemon/cache/catalog/name.h"
#include "daemon/server/peer.h"
#include "daemon/server/server.h"
#include "tests/fuzz/target.h"

enum {
    MAX_BODY = 1 << 16,
    LARGE_SIZE = 300 << 10,
    STANDALONE_SIZE = WIRE_MAX_SMALL_FILE + 1,
};

static char directory[] = "/tmp/fc-fuzz-XXXXXX";
static const char *const names[] = {"empty", "small", "large", "standalone"};
static struct event_base *loop;
static struct cache *cache;
static struct server *server;

static void clean_up(void)
{
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char *path = name_join(directory, names[i]);

        unlink(path);
        free(path);
    }
    rmdir(directory);
}

static void start(void)
{
    static char *sources[] = {directory};
    static const off_t sizes[] = {0, 100, LARGE_SIZE, STANDALONE_SIZE};
    /* There is room to move the largest file to a standalone segment, unless "large" is cached. */
    static struct settings settings = {
        .capacity = 9 << 18, .sources = {sources, 1}, .connections = 1};
    struct inbox *inbox;
    struct error error;

    signal(SIGPIPE, SIG_IGN);
    if (!mkdtemp(directory) || atexit(clean_up))
        abort();
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        char *path = name_join(directory, names[i]);
        int fd = open(path, O_WRONLY | O_CREAT, 0644);

        if (fd < 0 || ftruncate(fd, sizes[i]) < 0 || futimens(fd, (struct timespec[2]){{0}}) < 0)
            abort();
        close(fd);
        free(path);
    }
    loop = event_base_new();
    if (inbox_new(loop, &inbox, &error) < 0 ||
        cache_new(loop, inbox, &settings, &cache, &error) < 0)
        abort();
    server = server_new(loop, cache, -1);
}

static struct file_version large_version(void)
{
    list_for_each (dataset, &cache->catalog.datasets, struct dataset, link)
        list_for_each (file, &dataset->files, struct file, in_dataset)
            if (file_size(file) == LARGE_SIZE)
                return file->at.version;
    return (struct file_version){0};
}

static size_t expand(const uint8_t *from, size_t size, char *body)
{
    struct file_version version = large_version();
    char *to = body;

    for (size_t i = 0; i < size && to + sizeof version < body + MAX_BODY; i++) {
        if (from[i] == '@')
            to = mempcpy(to, directory, strlen(directory));
        else if (from[i] == '#')
            to = mempcpy(to, &version, sizeof version);
        else
            *to++ = (char)from[i];
    }
    return (size_t)(to - body);
}

static bool is_busy(void)
{
    const struct peer *peer = list_first(&server->peers, struct peer, link);

    return peer && (peer->state != PEER_READING || recv(peer->fd, &(char){0}, 1, MSG_PEEK) > 0);
}

/* Runs the daemon until it has taken what was sent, and has nothing more to say. */
static void converse(int fd)
{
    static char reply[MAX_BODY];

    while (is_busy()) {
        event_base_loop(loop, EVLOOP_ONCE);
        while (recv(fd, reply, sizeof reply, 0) > 0)
            continue;
    }
}

/* Also does what the cache's tick would, because waiting for it takes 100 ms. */
static bool drop_everything(void)
{
    catalog_drop_files(&cache->catalog);
    pins_end_all(&cache->pins);
    list_for_each (job, &cache->jobs.all, struct job, link) {
        job_cancel(job);
        job->ended_at = 0;
    }
    jobs_tick(&cache->jobs);
    spare_segment_discard(&cache->arena);
    return list_is_empty(&cache->catalog.principals) && !cache->arena.used;
}

static void empty_the_cache(void)
{
    while (!drop_everything())
        event_base_loop(loop, EVLOOP_ONCE);
    assert(!cache->arena.held && !cache->arena.standalone_stored && !cache->catalog.totals.files &&
           !cache->io.heap.used && !cache->room.fills_in_flight);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char body[MAX_BODY];
    int pair[2];

    if (!server)
        start();
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) < 0)
        abort();
    server_adopt(server, pair[0]);
    while (size >= 3) {
        size_t length = MIN((size_t)(data[1] | data[2] << 8), size - 3);
        struct wire_header header = {
            WIRE_MAGIC, WIRE_PROTOCOL, data[0], 0, 0, expand(data + 3, length, body)};

        if (header.type)
            send(pair[1], &header, sizeof header, 0);
        send(pair[1], body, header.size, 0);
        converse(pair[1]);
        data += 3 + length;
        size -= 3 + length;
    }
    close(pair[1]);
    empty_the_cache();
    return 0;
}
