#include "daemon/source/nfs/backend.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/common/alloc.h"

enum {
    MOST_RESTARTS = 8 /* of a find or a listing whose subject keeps changing */
};

struct nfs_backend {
    struct backend backend;
    struct nfs_client *client;
};

/* A find or a listing: one call after another. */
struct exchange {
    struct nfs_request request;
    struct nfs_client *client;
    struct query *query;
    unsigned restarts;
};

/* A read: all its pieces at once. */
struct transfer {
    struct query *query;
    size_t unfinished;
    bool unchecked; /* some reply came without attributes */
    struct piece {
        struct nfs_request request;
        struct transfer *transfer;
    } pieces[];
};

static struct nfs_request request_for(const struct query *query,
                                      void (*done)(struct nfs_request *request))
{
    return (struct nfs_request){.call.as = query->as, .call.timeout = query->timeout, .done = done};
}

static void ask(struct exchange *exchange, enum procedure procedure, const struct node *about)
{
    exchange->request.call.procedure = procedure;
    exchange->request.call.object = about->file;
    nfs_client_send(exchange->client, &exchange->request);
}

static void finish_exchange(struct exchange *exchange, int status)
{
    struct query *query = exchange->query;
    struct call *call = &exchange->request.call;
    const char *reason = status ? call->text : NULL;

    if (!reason && (status == -EACCES || query->node.access) &&
        query->as->group_count > CALL_MOST_GROUPS)
        reason = "permission denied, perhaps because NFS carries only 16 of your groups";
    query->unusable = call->outcome == CALL_UNREADABLE;
    query_finish(query, status, reason);
    free(call->text);
    free(exchange);
}

/* Asks for the first thing that the node still lacks. The root needs no handle. */
static void continue_find(struct exchange *exchange)
{
    struct query *query = exchange->query;
    const struct node *node = &query->node;
    struct call *call = &exchange->request.call;

    if (query->parent && !node->file.handle_size) {
        call->name = strrchr(query->path, '/') + 1;
        ask(exchange, CALL_LOOKUP, query->parent);
    } else if (node->kind == NODE_UNKNOWN) {
        ask(exchange, CALL_GETATTR, node);
    } else if (node->kind == NODE_LINK && !query->target) {
        ask(exchange, CALL_READLINK, node);
    } else if (node->kind != NODE_LINK && !node_is_complete(node, query->check)) {
        call->count = CALL_MAY_READ | (node->kind == NODE_DIRECTORY ? CALL_MAY_SEARCH : 0);
        ask(exchange, CALL_ACCESS, node);
    } else {
        finish_exchange(exchange, 0);
    }
}

static void on_find_reply(struct nfs_request *request)
{
    struct exchange *exchange = container_of(request, struct exchange, request);
    struct call *call = &request->call;
    struct node *node = &exchange->query->node;

    if (call->status == -ESTALE && call->procedure != CALL_LOOKUP &&
        exchange->restarts++ < MOST_RESTARTS) {
        *node = (struct node){0};
    } else if (call->status) {
        finish_exchange(exchange, call->status);
        return;
    } else if (call->procedure == CALL_LOOKUP) {
        *node = call->node;
    } else if (call->procedure == CALL_GETATTR) {
        node->kind = call->node.kind;
        node->file.version = call->node.file.version;
        node->file.group = call->node.file.group;
    } else if (call->procedure == CALL_READLINK) {
        exchange->query->target = call->text;
        call->text = NULL;
    } else {
        node->checked = true;
        node->access = (call->value & call->count) == call->count ? 0 : -EACCES;
    }
    continue_find(exchange);
}

static void on_page(struct nfs_request *request)
{
    struct exchange *exchange = container_of(request, struct exchange, request);
    struct call *call = &request->call;
    enum procedure procedure = call->status == -EOPNOTSUPP ? CALL_READDIR : call->procedure;

    if ((call->status == -ESPIPE || procedure != call->procedure) &&
        exchange->restarts++ < MOST_RESTARTS) {
        listing_clear(call->listing);
        call->offset = 0;
        memset(call->verifier, 0, sizeof call->verifier);
    } else if (call->status || call->at_end) {
        finish_exchange(exchange, call->status == -ESPIPE ? -ESTALE : call->status);
        return;
    }
    ask(exchange, procedure, &exchange->query->node);
}

static void start_exchange(struct nfs_client *client, struct query *query)
{
    struct exchange *exchange = alloc_one(struct exchange);

    exchange->request = request_for(query, query->kind == QUERY_FIND ? on_find_reply : on_page);
    exchange->request.call.listing = &query->listing;
    exchange->client = client;
    exchange->query = query;
    if (query->kind == QUERY_FIND)
        continue_find(exchange);
    else
        ask(exchange, CALL_READDIRPLUS, &query->node);
}

static int judge_piece(const struct call *call, struct transfer *transfer)
{
    if (call->status)
        return call->status;
    if (call->node.kind == NODE_UNKNOWN)
        transfer->unchecked = true;
    else if (!node_is_version(&call->node, &transfer->query->read->file->version))
        return -ESTALE;
    /* `eof` is not to be relied on, but nothing at all means that the file has shrunk. */
    return call->procedure == CALL_READ && !call->value ? -ESTALE : 0;
}

static void on_piece(struct nfs_request *request)
{
    struct transfer *transfer = container_of(request, struct piece, request)->transfer;
    struct query *query = transfer->query;
    struct call *call = &request->call;

    if (!query->status) {
        query->status = judge_piece(call, transfer);
        query->unusable = call->outcome == CALL_UNREADABLE;
        query->reason = call->text;
        call->text = NULL;
    }
    free(call->text);
    call->text = NULL;

    if (!query->status && call->procedure == CALL_READ && call->value < call->count) {
        call->buffer += call->value;
        call->offset += call->value;
        call->count -= call->value;
        nfs_client_send(request->client, request);
    } else if (!query->status && transfer->unfinished == 1 && transfer->unchecked) {
        transfer->unchecked = false;
        call->procedure = CALL_GETATTR;
        request->lane = LANE_METADATA;
        nfs_client_send(request->client, request);
    } else if (--transfer->unfinished == 0) {
        query_finish(query, query->status, NULL);
        free(transfer);
    }
}

/* A read of nothing is one GETATTR, which still checks the version. */
static void start_transfer(struct nfs_client *client, struct query *query)
{
    const struct source_read *read = query->read;
    uint64_t size = nfs_client_largest_read(client);
    size_t count = MAX((read->length + size - 1) / size, 1);
    struct transfer *transfer = alloc_zeroed(1, sizeof *transfer + count * sizeof(struct piece));

    transfer->query = query;
    transfer->unfinished = count;
    query->status = 0;
    for (size_t i = 0; i < count; i++) {
        struct nfs_request *request = &transfer->pieces[i].request;

        transfer->pieces[i].transfer = transfer;
        *request = request_for(query, on_piece);
        request->call.object = *read->file;
        request->call.procedure = CALL_GETATTR;
        if (read->length) {
            request->lane = read->priority == PRIORITY_URGENT ? LANE_URGENT : LANE_BACKGROUND;
            request->call.procedure = CALL_READ;
            request->call.offset = read->offset + i * size;
            request->call.count = (uint32_t)MIN(read->length - i * size, size);
            request->call.buffer = (char *)read->buffer + i * size;
        }
        nfs_client_send(client, request);
    }
}

static struct nfs_client *client_of(struct backend *backend)
{
    return container_of(backend, struct nfs_backend, backend)->client;
}

static void submit(struct backend *backend, struct query *query)
{
    if (query->kind == QUERY_READ) {
        start_transfer(client_of(backend), query);
    } else if (query->kind == QUERY_FIND && !query->parent && !query->check) {
        /* Passing through the root takes no call: the LOOKUP in it says all. */
        query->node.kind = NODE_DIRECTORY;
        query_finish(query, 0, NULL);
    } else {
        start_exchange(client_of(backend), query);
    }
}

static void tick(struct backend *backend)
{
    nfs_client_tick(client_of(backend));
}

static void stop(struct backend *backend)
{
    nfs_client_stop(client_of(backend));
}

static void backend_free(struct backend *backend)
{
    nfs_client_free(client_of(backend));
    free(container_of(backend, struct nfs_backend, backend));
}

struct backend *nfs_backend_new(const struct nfs_context *context, const struct nfs_export *export,
                                const uint64_t *mounted_root, struct health *health)
{
    struct nfs_backend *nfs = alloc_one(struct nfs_backend);

    nfs->backend = (struct backend){submit, tick, stop, backend_free};
    nfs->client = nfs_client_new(context, export, mounted_root, health);
    return &nfs->backend;
}
