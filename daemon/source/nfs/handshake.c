#include "daemon/source/nfs/handshake.h"

#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/common/alloc.h"

enum {
    PORTMAPPER_PORT = 111,
    MIN_READ = 1024,
    SILENCE_LIMIT_SECONDS = 10,
};

static const char SECURE_HINT[] =
    "a `secure` export takes only ports below 1024, which need root or CAP_NET_BIND_SERVICE";

struct dns_query {
    struct blocking_call blocking;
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

static void handle_answer(struct handshake *handshake, const struct call *call)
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
        handshake->largest_read = MAX(MIN(call->value, CALL_MAX_READ), MIN_READ);
        ask(handshake, CALL_GETATTR, handshake->server.port);
        break;
    default:
        handshake->root.version = call->node.file.version;
        handshake->root.attributes = call->node.file.attributes;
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
        /* A server gives these answers for a moment while it starts. */
        error_set(&handshake->error, -EHOSTDOWN, "%s is not serving NFS version 3 over TCP", host);
        try_next_address(handshake);
    } else if (call->outcome != CALL_ANSWERED || call->status) {
        explain_refusal(handshake);
        finish(handshake);
    } else {
        handle_answer(handshake, call);
    }
}

static void dns_run(struct blocking_call *blocking)
{
    struct dns_query *dns = container_of(blocking, struct dns_query, blocking);
    struct addresses *addresses = &dns->addresses;
    struct addrinfo *found;

    dns->failure =
        getaddrinfo(dns->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (dns->failure)
        return;
    for (const struct addrinfo *each = found; each && addresses->count < HANDSHAKE_MAX_ADDRESSES;
         each = each->ai_next)
        addresses->count +=
            getnameinfo(each->ai_addr, each->ai_addrlen, addresses->each[addresses->count],
                        CALL_ADDRESS_SIZE, NULL, 0, NI_NUMERICHOST) == 0;
    freeaddrinfo(found);
}

static void dns_done(struct blocking_call *blocking)
{
    struct dns_query *dns = container_of(blocking, struct dns_query, blocking);
    struct handshake *handshake = dns->handshake;

    handshake->dns = NULL;
    handshake->addresses = dns->addresses;
    handshake->address = 0;
    if (!dns->addresses.count)
        error_set(&handshake->error, dns->failure == EAI_NONAME ? -ENXIO : -EHOSTDOWN,
                  "cannot look up %s: %s", dns->host, gai_strerror(dns->failure));
    try_next_address(handshake);
}

static void dns_discard(struct blocking_call *blocking)
{
    struct dns_query *dns = container_of(blocking, struct dns_query, blocking);

    free(dns->host);
    free(dns);
}

void handshake_start(struct handshake *handshake)
{
    const struct nfs_export *export = handshake->export;
    struct dns_query *dns = alloc_one(struct dns_query);

    dns->blocking =
        (struct blocking_call){.run = dns_run, .done = dns_done, .discard = dns_discard};
    dns->handshake = handshake;
    dns->host = alloc_string(export->address ? export->address : export->host);
    handshake->running = true;
    handshake->dns = &dns->blocking;
    blocking_pool_submit(handshake->resolver, handshake->dns);
}

void handshake_stop(struct handshake *handshake)
{
    if (handshake->dns)
        blocking_pool_abandon(handshake->resolver, handshake->dns);
    handshake->dns = NULL;
    handshake->running = false;
    connection_close(handshake->connection);
}

void handshake_init(struct handshake *handshake, const struct nfs_export *export,
                    struct loop_thread *thread, struct inbox *inbox,
                    void (*done)(struct handshake *handshake))
{
    *handshake = (struct handshake){
        .done = done,
        .export = export,
        .connection = connection_new(thread, inbox),
        .resolver = blocking_pool_new("fc-resolve", 1, inbox),
        .as = {.uid = geteuid(), .gid = getegid()},
        .call = {.as = &handshake->as,
                 .name = export->path,
                 .silence_limit = SILENCE_LIMIT_SECONDS},
    };
}

void handshake_clear(struct handshake *handshake)
{
    connection_free(handshake->connection);
    blocking_pool_free(handshake->resolver);
    free(handshake->call.text);
}
