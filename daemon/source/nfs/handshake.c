#include "daemon/source/nfs/handshake.h"

#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/common/alloc.h"

enum {
    PORTMAPPER_PORT = 111,
    SMALLEST_READ = 1024,
    WAIT_SECONDS = 10,
};

static const char SECURE_HINT[] =
    "a `secure` export takes only ports below 1024, which need root or CAP_NET_BIND_SERVICE";

struct lookup {
    struct errand errand;
    struct handshake *handshake;
    char *host;
    int failure;
    struct addresses addresses;
};

static void on_reply(struct task *task);

static void finish(struct handshake *handshake)
{
    handshake->running = false;
    connection_close(handshake->connection);
    handshake->done(handshake);
}

static void ask(struct handshake *handshake, enum procedure procedure, uint16_t port)
{
    struct call *call = &handshake->call;

    call->procedure = procedure;
    call->to = handshake->server;
    call->to.port = port;
    call->object = handshake->root;
    connection_send(handshake->connection, call, on_reply);
}

static void ask_for_root(struct handshake *handshake)
{
    if (!handshake->mount_port)
        ask(handshake, CALL_FIND_MOUNT_PORT, PORTMAPPER_PORT);
    else if (!handshake->server.port)
        ask(handshake, CALL_FIND_NFS_PORT, PORTMAPPER_PORT);
    else
        ask(handshake, CALL_MOUNT, handshake->mount_port);
}

static void try_next_address(struct handshake *handshake)
{
    if (handshake->address == handshake->addresses.count) {
        finish(handshake);
        return;
    }
    memcpy(handshake->server.address, handshake->addresses.each[handshake->address++],
           CALL_ADDRESS_SIZE);
    handshake->server.port = handshake->export->nfs_port;
    handshake->mount_port = handshake->export->mount_port;
    ask_for_root(handshake);
}

static void explain_refusal(struct handshake *handshake)
{
    const struct call *call = &handshake->call;
    const char *host = handshake->export->host;
    const char *path = handshake->export->path;
    struct error *error = &handshake->error;

    if (call->outcome == CALL_UNREADABLE)
        error_set(error, -EPROTONOSUPPORT, "%s", call->text);
    else if (call->outcome == CALL_REJECTED && call->status == -EIO)
        error_set(error, -EPROTONOSUPPORT, "%s port %u does not serve %s version 3", host,
                  call->to.port, call->procedure == CALL_MOUNT ? "MOUNT" : "NFS");
    else if (call->status == -EPROTONOSUPPORT)
        error_set(error, -EACCES, "%s exports %s only with Kerberos", host, path);
    else if (call->status == -EACCES && call->procedure == CALL_MOUNT)
        error_set(error, -EACCES, "%s refuses to mount %s: it is not exported to this host, or %s",
                  host, path, SECURE_HINT);
    else if (call->status == -EACCES)
        error_set(error, -EACCES, "%s refuses calls for %s: %s", host, path, SECURE_HINT);
    else
        error_set(error, call->status == -ENOENT ? -ENOENT : -EIO, "%s cannot export %s: %s", host,
                  path, strerror(-call->status));
}

static void take_answer(struct handshake *handshake, const struct call *call)
{
    switch (call->procedure) {
    case CALL_FIND_MOUNT_PORT:
        handshake->mount_port = (uint16_t)call->value;
        ask_for_root(handshake);
        break;
    case CALL_FIND_NFS_PORT:
        handshake->server.port = (uint16_t)call->value;
        ask_for_root(handshake);
        break;
    case CALL_MOUNT:
        handshake->root = call->node.file;
        ask(handshake, CALL_FSINFO, handshake->server.port);
        break;
    case CALL_FSINFO:
        handshake->largest_read = MAX(MIN(call->value, CALL_LARGEST_READ), SMALLEST_READ);
        ask(handshake, CALL_GETATTR, handshake->server.port);
        break;
    default:
        handshake->root.version = call->node.file.version;
        handshake->root.group = call->node.file.group;
        handshake->error.code = 0;
        finish(handshake);
    }
}

static void on_reply(struct task *task)
{
    struct handshake *handshake = container_of(task, struct handshake, call.task);
    const struct call *call = &handshake->call;
    const char *host = handshake->export->host;

    if (!handshake->running)
        return;
    if (call->outcome == CALL_LOST) {
        error_set(&handshake->error, -EHOSTDOWN, "%s", call->text);
        try_next_address(handshake);
    } else if (call->status == -EAGAIN ||
               (call->outcome == CALL_ANSWERED && call->procedure < CALL_MOUNT && !call->value)) {
        /* So it is for a moment as a server starts. */
        error_set(&handshake->error, -EHOSTDOWN, "%s is not serving NFS version 3 over TCP", host);
        try_next_address(handshake);
    } else if (call->outcome != CALL_ANSWERED || call->status) {
        explain_refusal(handshake);
        finish(handshake);
    } else {
        take_answer(handshake, call);
    }
}

static void lookup_run(struct errand *errand)
{
    struct lookup *lookup = container_of(errand, struct lookup, errand);
    struct addresses *addresses = &lookup->addresses;
    struct addrinfo *found;

    lookup->failure =
        getaddrinfo(lookup->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (lookup->failure)
        return;
    for (const struct addrinfo *each = found; each && addresses->count < HANDSHAKE_MOST_ADDRESSES;
         each = each->ai_next)
        addresses->count +=
            getnameinfo(each->ai_addr, each->ai_addrlen, addresses->each[addresses->count],
                        CALL_ADDRESS_SIZE, NULL, 0, NI_NUMERICHOST) == 0;
    freeaddrinfo(found);
}

static void lookup_done(struct errand *errand)
{
    struct lookup *lookup = container_of(errand, struct lookup, errand);
    struct handshake *handshake = lookup->handshake;

    handshake->lookup = NULL;
    handshake->addresses = lookup->addresses;
    handshake->address = 0;
    if (!lookup->addresses.count)
        error_set(&handshake->error, lookup->failure == EAI_NONAME ? -ENXIO : -EHOSTDOWN,
                  "cannot look up %s: %s", lookup->host, gai_strerror(lookup->failure));
    try_next_address(handshake);
}

static void lookup_discard(struct errand *errand)
{
    struct lookup *lookup = container_of(errand, struct lookup, errand);

    free(lookup->host);
    free(lookup);
}

void handshake_start(struct handshake *handshake)
{
    const struct nfs_export *export = handshake->export;
    struct lookup *lookup = alloc_one(struct lookup);

    lookup->errand =
        (struct errand){.run = lookup_run, .done = lookup_done, .discard = lookup_discard};
    lookup->handshake = handshake;
    lookup->host = alloc_string(export->address ? export->address : export->host);
    handshake->running = true;
    handshake->lookup = &lookup->errand;
    crew_submit(handshake->resolver, handshake->lookup);
}

void handshake_stop(struct handshake *handshake)
{
    if (handshake->lookup)
        crew_abandon(handshake->resolver, handshake->lookup);
    handshake->lookup = NULL;
    handshake->running = false;
    connection_close(handshake->connection);
}

void handshake_init(struct handshake *handshake, const struct nfs_export *export,
                    struct runner *thread, struct inbox *inbox,
                    void (*done)(struct handshake *handshake))
{
    *handshake = (struct handshake){
        .done = done,
        .export = export,
        .connection = connection_new(thread, inbox),
        .resolver = crew_new("fc-resolve", 1, inbox),
        .as = {.uid = geteuid(), .gid = getegid()},
        .call = {.as = &handshake->as, .name = export->path, .wait = WAIT_SECONDS},
    };
}

void handshake_clear(struct handshake *handshake)
{
    connection_free(handshake->connection);
    crew_free(handshake->resolver);
    free(handshake->call.text);
}
