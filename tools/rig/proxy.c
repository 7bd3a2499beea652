/*
 * nfs-proxy ADDRESS PORT: stands in front of the NFS server there, counts what passes, and does it
 * harm on request. It prints its own port at that address, then answers each line of stdin with one
 * line; rig/nfs.py is the other end, and explains the commands.
 *
 * A connection has a thread for each direction. The whole delay is put on the calls, which are
 * small, so that replies can be spliced through without being copied.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <malloc.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "proto/clock.h"

enum {
    PROCEDURES = 22,
    GETATTR = 1,
    LOOKUP = 3,
    READ = 6,
    READDIRPLUS = 17,
    BURST = 16 << 10,
    LARGEST_REPLY = 4 << 20,
    WORTH_SPLICING = 32 << 10,
    MOST_DELAYED = 1024,
    XIDS = 4096,

    /* Offsets in a record. */
    CALL_PROCEDURE = 20,
    REPLY_STATUS = 24,
    REPLY_HAS_ATTRIBUTES = 28,
    REPLY_ATTRIBUTES = 32,
    ATTRIBUTES_SIZE = 84,

    /* Offsets in a file's attributes. */
    ATTRIBUTES_FSID = 44,
    ATTRIBUTES_FILE_ID = 52,
    ATTRIBUTES_MTIME = 68,
    ATTRIBUTES_CTIME = 76,
};

enum collision {
    COLLIDE_IDS = 1,
    COLLIDE_IDS_AND_CTIMES,
};

static const uint32_t REGULAR_FILE = 1;
static const uint32_t LAST_FRAGMENT = 0x80000000;

/* Happens to the next `times` replies of one procedure. */
struct fault {
    _Atomic long procedure;
    _Atomic long value;
    _Atomic long times;
};

static _Atomic long delay_us, stalled, fragment_size, longest_read;
static _Atomic long stripping, colliding, zeroing_fsids;
static struct fault cut, hang, failure;
static _Atomic long calls[PROCEDURES], reply_bytes, connections, faults, most_in_flight;
static struct sockaddr_in server;

struct link {
    int client;
    int server;
    int pipe[2];
    _Atomic long in_flight;
    _Atomic uint8_t procedures[XIDS]; /* by xid, which clients count up */
    char partial[BURST];              /* of calls that have not come whole */
    size_t partial_size;
    struct burst {
        double due;
        size_t size;
        char bytes[BURST];
    } delayed[MOST_DELAYED];
    char reply[LARGEST_REPLY];
};

static uint32_t get_word(const char *at)
{
    uint32_t word;

    memcpy(&word, at, sizeof word);
    return ntohl(word);
}

static void put_word(char *at, uint32_t word)
{
    memcpy(at, &(uint32_t){htonl(word)}, sizeof word);
}

static bool take(int fd, char *bytes, size_t size)
{
    return !size || recv(fd, bytes, size, MSG_WAITALL) == (ssize_t)size;
}

static bool give(int fd, const char *bytes, size_t size, int flags)
{
    return send(fd, bytes, size, flags) == (ssize_t)size;
}

static bool strikes(struct fault *fault, int procedure)
{
    if (fault->times <= 0 || fault->procedure != procedure ||
        atomic_fetch_sub(&fault->times, 1) <= 0)
        return false;
    faults++;
    return true;
}

static void note_call(struct link *link, char *record, size_t size)
{
    uint32_t procedure = get_word(record + CALL_PROCEDURE) % PROCEDURES;
    long in_flight = ++link->in_flight;

    for (long most = most_in_flight; most < in_flight;)
        atomic_compare_exchange_weak(&most_in_flight, &most, in_flight);
    calls[procedure]++;
    link->procedures[get_word(record) % XIDS] = (uint8_t)procedure;
    /* The count is a READ's last word. */
    if (procedure == READ && longest_read)
        put_word(record + size - 4, MIN(get_word(record + size - 4), (uint32_t)longest_read));
}

/* Takes all the whole calls that have arrived. */
static bool take_calls(struct link *link, struct burst *burst)
{
    ssize_t got =
        recv(link->client, link->partial + link->partial_size, BURST - link->partial_size, 0);
    size_t at = 0;

    if (got <= 0)
        return false;
    link->partial_size += (size_t)got;
    while (at + 4 <= link->partial_size) {
        size_t size = get_word(link->partial + at) & ~LAST_FRAGMENT;

        if (size < CALL_PROCEDURE + 4 || size > BURST - 4)
            return false;
        if (at + 4 + size > link->partial_size)
            break;
        note_call(link, link->partial + at + 4, size);
        at += 4 + size;
    }
    burst->due = clock_now() + (double)delay_us / 1e6;
    burst->size = at;
    memcpy(burst->bytes, link->partial, at);
    link->partial_size -= at;
    memmove(link->partial, link->partial + at, link->partial_size);
    return true;
}

static void *pass_calls(void *argument)
{
    struct link *link = argument;
    bool open = true;

    for (size_t taken = 0, given = 0; open;) {
        const struct burst *next = &link->delayed[given % MOST_DELAYED];
        double left = given < taken ? next->due - clock_now() : 3600;
        struct timespec wait = {(time_t)left, (long)((left - (double)(time_t)left) * 1e9)};
        struct pollfd client = {link->client, POLLIN, 0};

        if (left <= 0) {
            open = give(link->server, next->bytes, next->size, 0);
            given++;
        } else if (ppoll(&client, taken - given < MOST_DELAYED, &wait, NULL) > 0) {
            open = take_calls(link, &link->delayed[taken++ % MOST_DELAYED]);
        }
    }
    shutdown(link->server, SHUT_RDWR);
    return NULL;
}

static bool give_marker(struct link *link, size_t size, bool last)
{
    char marker[4];

    put_word(marker, (uint32_t)size | (last ? LAST_FRAGMENT : 0));
    return give(link->client, marker, sizeof marker, MSG_MORE);
}

static bool splice_reply(struct link *link, size_t size)
{
    if (!give_marker(link, size, true))
        return false;
    while (size) {
        ssize_t held = splice(link->server, NULL, link->pipe[1], NULL, size, 0);

        if (held <= 0)
            return false;
        size -= (size_t)held;
        for (ssize_t moved; held; held -= moved) {
            moved = splice(link->pipe[0], NULL, link->client, NULL, (size_t)held, 0);
            if (moved <= 0)
                return false;
        }
    }
    return true;
}

/* Sends the reply's first bytes, counted from its marker and always short of the last. */
static void give_part(struct link *link, size_t size, size_t part)
{
    char marker[4];

    put_word(marker, (uint32_t)size | LAST_FRAGMENT);
    if (give(link->client, marker, MIN(part, 4), 0) && part > 4)
        give(link->client, link->reply, MIN(part - 4, size - 1), 0);
}

static void rewrite_attributes(char *attributes)
{
    if (zeroing_fsids)
        memset(attributes + ATTRIBUTES_FSID, 0, 8);
    if (!colliding || get_word(attributes) != REGULAR_FILE)
        return;
    put_word(attributes + ATTRIBUTES_FILE_ID, 0);
    put_word(attributes + ATTRIBUTES_FILE_ID + 4, 1);
    if (colliding == COLLIDE_IDS_AND_CTIMES)
        memcpy(attributes + ATTRIBUTES_CTIME, attributes + ATTRIBUTES_MTIME, 8);
}

/* These two return the end of the field at `at`. */
static char *rewrite_optional_attributes(char *at)
{
    if (!get_word(at))
        return at + 4;
    rewrite_attributes(at + 4);
    return at + 4 + ATTRIBUTES_SIZE;
}

static char *skip_string(char *at)
{
    return at + 4 + roundup(get_word(at), 4);
}

/* Visits all the attributes in a successful reply. Handles do not change. */
static void rewrite_reply(char *reply, int procedure)
{
    char *at = reply + REPLY_HAS_ATTRIBUTES;

    if (procedure == GETATTR) {
        rewrite_attributes(at);
    } else if (procedure == LOOKUP) {
        rewrite_optional_attributes(skip_string(at));
    } else if (procedure == READ) {
        rewrite_optional_attributes(at);
    } else if (procedure == READDIRPLUS) {
        /* An entry is: a flag, a file id, a name, a cookie, attributes and a handle. */
        for (at = rewrite_optional_attributes(at) + 8; get_word(at);) {
            at = rewrite_optional_attributes(skip_string(at + 12) + 8);
            at = get_word(at) ? skip_string(at + 4) : at + 4;
        }
    }
}

static bool copy_reply(struct link *link, size_t size)
{
    char *reply = link->reply;

    if (size > LARGEST_REPLY || !take(link->server, reply, size))
        return false;

    int procedure = link->procedures[get_word(reply) % XIDS];
    if ((colliding || zeroing_fsids) && size > REPLY_ATTRIBUTES &&
        get_word(reply + REPLY_STATUS) == 0)
        rewrite_reply(reply, procedure);
    if (strikes(&failure, procedure)) {
        put_word(reply + REPLY_STATUS, (uint32_t)failure.value);
        put_word(reply + REPLY_HAS_ATTRIBUTES, false);
        size = REPLY_ATTRIBUTES;
    } else if (stripping && procedure == READ && size >= REPLY_ATTRIBUTES + ATTRIBUTES_SIZE) {
        size -= ATTRIBUTES_SIZE;
        put_word(reply + REPLY_HAS_ATTRIBUTES, false);
        memmove(reply + REPLY_ATTRIBUTES, reply + REPLY_ATTRIBUTES + ATTRIBUTES_SIZE,
                size - REPLY_ATTRIBUTES);
    }
    if (strikes(&cut, procedure)) {
        give_part(link, size, (size_t)cut.value);
        return false;
    }
    if (strikes(&hang, procedure)) {
        give_part(link, size, (size_t)hang.value);
        while (recv(link->server, reply, LARGEST_REPLY, 0) > 0)
            continue;
        return false;
    }

    size_t most = (size_t)fragment_size;
    for (size_t at = 0, part; at < size; at += part) {
        part = most ? MIN(size - at, most) : size;
        if (!give_marker(link, part, at + part == size) || !give(link->client, reply + at, part, 0))
            return false;
    }
    return true;
}

static bool pass_reply(struct link *link)
{
    char marker[4];

    if (!take(link->server, marker, sizeof marker))
        return false;
    while (stalled)
        usleep(2000);

    size_t size = get_word(marker) & ~LAST_FRAGMENT;
    bool harmless = cut.times <= 0 && hang.times <= 0 && failure.times <= 0 && !fragment_size &&
                    !stripping && !colliding && !zeroing_fsids;
    link->in_flight--;
    reply_bytes += (long)size;
    return harmless && size >= WORTH_SPLICING ? splice_reply(link, size) : copy_reply(link, size);
}

static void *serve(void *argument)
{
    struct link *link = argument;
    pthread_t caller;

    link->server = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(link->server, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(link->client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (link->server >= 0 && connect(link->server, (void *)&server, sizeof server) == 0 &&
        pipe(link->pipe) == 0) {
        fcntl(link->pipe[0], F_SETPIPE_SZ, 1 << 20);
        if (pthread_create(&caller, NULL, pass_calls, link) == 0) {
            while (pass_reply(link))
                continue;
            shutdown(link->client, SHUT_RDWR);
            shutdown(link->server, SHUT_RDWR);
            pthread_join(caller, NULL);
        }
        close(link->pipe[0]);
        close(link->pipe[1]);
    }
    if (link->server >= 0)
        close(link->server);
    close(link->client);
    free(link);
    return NULL;
}

static void *accept_links(void *listener)
{
    for (;;) {
        struct link *link = calloc(1, sizeof *link);
        pthread_t thread;

        if (!link || (link->client = accept(*(int *)listener, NULL, NULL)) < 0 ||
            pthread_create(&thread, NULL, serve, link) != 0) {
            perror("nfs-proxy: cannot take a connection");
            _exit(EXIT_FAILURE);
        }
        connections++;
        pthread_detach(thread);
    }
}

/* Every command is answered with the counters. */
static void obey(char *line)
{
    static const struct {
        const char *name;
        _Atomic long *setting;
        struct fault *fault;
    } commands[] = {
        {"delay", &delay_us, NULL},
        {"stall", &stalled, NULL},
        {"fragment", &fragment_size, NULL},
        {"shorten", &longest_read, NULL},
        {"strip", &stripping, NULL},
        {"collide", &colliding, NULL},
        {"zero-fsids", &zeroing_fsids, NULL},
        {"cut", NULL, &cut},
        {"hang", NULL, &hang},
        {"fail", NULL, &failure},
    };
    const char *name = strsep(&line, " ");

    for (size_t i = 0; line && i < sizeof commands / sizeof *commands; i++) {
        struct fault *fault = commands[i].fault;

        if (strcmp(name, commands[i].name) != 0)
            continue;
        *(fault ? &fault->value : commands[i].setting) = strtol(line, &line, 10);
        if (fault) {
            fault->procedure = strtol(line, &line, 10);
            fault->times = strtol(line, &line, 10);
        }
    }
    printf("%ld %ld %ld %ld", reply_bytes, connections, faults, most_in_flight);
    for (size_t i = 0; i < PROCEDURES; i++)
        printf(" %ld", calls[i]);
    putchar('\n');
}

int main(int argc, char **argv)
{
    static int listener;
    struct sockaddr_in own = {.sin_family = AF_INET};
    pthread_t thread;

    if (argc != 3 || !inet_aton(argv[1], &own.sin_addr)) {
        fputs("usage: nfs-proxy ADDRESS PORT\n", stderr);
        return 2;
    }
    server = own;
    server.sin_port = htons((uint16_t)strtoul(argv[2], NULL, 10));
    signal(SIGPIPE, SIG_IGN);
    /* Otherwise calloc() reuses a link's 20 MB and clears it, which delays each connection. */
    mallopt(M_MMAP_THRESHOLD, LARGEST_REPLY);
    setvbuf(stdout, NULL, _IOLBF, 0);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || bind(listener, (void *)&own, sizeof own) != 0 ||
        listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, (void *)&own, &(socklen_t){sizeof own}) != 0 ||
        pthread_create(&thread, NULL, accept_links, &listener) != 0) {
        perror("nfs-proxy: cannot listen");
        return EXIT_FAILURE;
    }
    printf("%u\n", ntohs(own.sin_port));
    for (char line[128]; fgets(line, sizeof line, stdin);)
        obey(line);
    return EXIT_SUCCESS;
}
