#include "daemon/source/nfs/backend.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/common/alloc.h"
#include "daemon/source/nfs/client.h"

enum {
    MAX_RESTARTS = 8 /* when the file or directory keeps changing */
};

struct nfs_backend {
    struct backend backend;
    struct nfs_client *client;
};

/* A find or a listing. Its calls are sent one after another. */
struct metadata_operation {
    struct nfs_request request;
    struct nfs_client *client;
    struct query *query;
    unsigned restarts;
};

/* A read. It is split into pieces, and all of them are sent at once. */
struct read_operation {
    struct query *query;
    size_t unfinished;
    bool unchecked; /* some reply came without attributes */
    struct read_piece {
        struct nfs_request request;
        struct read_operation *operation;
    } pieces[];
};

static struct nfs_request request_for(const struct query *query,
                                      void (*done)(struct nfs_request *request))
{
    return (struct nfs_request){.call.as = query->as, .call.timeout = query->timeout, .done = done};
}

static void ask(struct metadata_operation *operation, enum procedure procedure,
                const struct node *about)
{
    operation->query->calls++;
    operation->request.call.procedure = procedure;
    operation->request.call.object = about->file;
    nfs_client_send(operation->client, &operation->request);
}

static void finish_metadata_operation(struct metadata_operation *operation, int status)
{
    struct query *query = operation->query;
    struct call *call = &operation->request.call;
    const char *reason = status ? call->text : NULL;

    if (!reason && (status == -EACCES || query->node.access) &&
        query->as->group_count > CALL_MAX_GROUPS)
        reason = "permission denied, perhaps because NFS carries only 16 of your groups";
    query->needs_fallback = call->outcome == CALL_UNREADABLE;
    query_finish(query, status, reason);
    free(call->text);
    free(operation);
}

/* Asks for the next missing fact about the node. The export's root needs no LOOKUP. */
static void continue_find(struct metadata_operation *operation)
{
    struct query *query = operation->query;
    const struct node *node = &query->node;
    struct call *call = &operation->request.call;

    if (query->parent && !node->file.handle_size) {
        call->name = strrchr(query->path, '/') + 1;
        ask(operation, CALL_LOOKUP, query->parent);
    } else if (node->kind == NODE_UNKNOWN) {
        ask(operation, CALL_GETATTR, node);
    } else if (node->kind == NODE_LINK && !query->target) {
        ask(operation, CALL_READLINK, node);
    } else if (node->kind != NODE_LINK && !node_is_complete(node, query->check)) {
        call->count = CALL_MAY_READ | (node->kind == NODE_DIRECTORY ? CALL_MAY_SEARCH : 0);
        ask(operation, CALL_ACCESS, node);
    } else {
        finish_metadata_operation(operation, 0);
    }
}

static void on_find_reply(struct nfs_request *request)
{
    struct metadata_operation *operation =
        container_of(request, struct metadata_operation, request);
    struct call *call = &request->call;
    struct node *node = &operation->query->node;

    if (call->status == -ESTALE && call->procedure != CALL_LOOKUP &&
        operation->restarts++ < MAX_RESTARTS) {
        *node = (struct node){0};
    } else if (call->status) {
        finish_metadata_operation(operation, call->status);
        return;
    } else if (call->procedure == CALL_LOOKUP) {
        *node = call->node;
    } else if (call->procedure == CALL_GETATTR) {
        node->kind = call->node.kind;
        node->file_system = call->node.file_system;
        node->file.version = call->node.file.version;
        node->file.attributes = call->node.file.attributes;
        node->file.group = call->node.file.group;
    } else if (call->procedure == CALL_READLINK) {
        operation->query->target = call->text;
        call->text = NULL;
    } else {
        node->checked = true;
        node->access = (call->value & call->count) == call->count ? 0 : -EACCES;
    }
    continue_find(operation);
}

static void on_page(struct nfs_request *request)
{
    struct metadata_operation *operation =
        container_of(request, struct metadata_operation, request);
    struct call *call = &request->call;
    enum procedure procedure = call->status == -EOPNOTSUPP ? CALL_READDIR : call->procedure;

    if ((call->status == -ESPIPE || procedure != call->procedure) &&
        operation->restarts++ < MAX_RESTARTS) {
        listing_clear(call->listing);
        call->offset = 0;
        memset(call->verifier, 0, sizeof call->verifier);
    } else if (call->status || call->at_end) {
        finish_metadata_operation(operation, call->status == -ESPIPE ? -ESTALE : call->status);
        return;
    }
    ask(operation, procedure, &operation->query->node);
}

static void start_metadata_operation(struct nfs_client *client, struct query *query)
{
    struct metadata_operation *operation = alloc_one(struct metadata_operation);

    operation->request = request_for(query, query->kind == QUERY_FIND ? on_find_reply : on_page);
    operation->request.call.listing = &query->listing;
    operation->client = client;
    operation->query = query;
    if (query->kind == QUERY_FIND)
        continue_find(operation);
    else
        ask(operation, CALL_READDIRPLUS, &query->node);
}

static int check_piece(const struct call *call, struct read_operation *operation)
{
    if (call->status)
        return call->status;
    if (call->node.kind == NODE_UNKNOWN)
        operation->unchecked = true;
    else if (!node_is_version(&call->node, &operation->query->version))
        return -ESTALE;
    /*
     * Some servers do not set `eof`, so we ignore it. A read of zero bytes means that the file has
     * shrunk.
     */
    return call->procedure == CALL_READ && !call->value ? -ESTALE : 0;
}

static void on_piece(struct nfs_request *request)
{
    struct read_operation *operation = container_of(request, struct read_piece, request)->operation;
    struct query *query = operation->query;
    struct call *call = &request->call;

    if (!query->status) {
        query->status = check_piece(call, operation);
        query->needs_fallback = call->outcome == CALL_UNREADABLE;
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
    } else if (!query->status && operation->unfinished == 1 && operation->unchecked) {
        operation->unchecked = false;
        call->procedure = CALL_GETATTR;
        request->queue = NFS_QUEUE_METADATA;
        nfs_client_send(request->client, request);
    } else if (--operation->unfinished == 0) {
        query_finish(query, query->status, NULL);
        free(operation);
    }
}

/* A read of zero bytes is sent as one GETATTR, so that the version is still checked. */
static void start_read_operation(struct nfs_client *client, struct query *query)
{
    const struct source_read *read = query->read;
    uint64_t size = nfs_client_largest_read(client);
    size_t count = MAX((read->length + size - 1) / size, 1);
    struct read_operation *operation =
        alloc_zeroed(1, sizeof *operation + count * sizeof(struct read_piece));

    operation->query = query;
    operation->unfinished = count;
    query->status = 0;
    query->calls += (unsigned)count;
    for (size_t i = 0; i < count; i++) {
        struct nfs_request *request = &operation->pieces[i].request;

        operation->pieces[i].operation = operation;
        *request = request_for(query, on_piece);
        request->call.object = *read->file;
        request->call.procedure = CALL_GETATTR;
        if (read->length) {
            request->queue = read->priority == PRIORITY_URGENT ? NFS_QUEUE_URGENT_READS
                                                               : NFS_QUEUE_BACKGROUND_READS;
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
        start_read_operation(client_of(backend), query);
    } else if (query->kind == QUERY_FIND && !query->parent && !query->check) {
        /* To pass through the root needs no call. The next LOOKUP checks the permission. */
        query->node.kind = NODE_DIRECTORY;
        query_finish(query, 0, NULL);
    } else {
        start_metadata_operation(client_of(backend), query);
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

static void free_backend(struct backend *backend)
{
    nfs_client_free(client_of(backend));
    free(container_of(backend, struct nfs_backend, backend));
}

static const struct backend_ops OPS = {
    .submit = submit, .tick = tick, .stop = stop, .free = free_backend};

struct backend *nfs_backend_new(struct nfs_context *context, const struct nfs_export *export,
                                const struct source_file *mounted_root, struct health *health)
{
    struct nfs_backend *nfs = alloc_one(struct nfs_backend);

    nfs->backend.ops = &OPS;
    nfs->client = nfs_client_new(context, export, mounted_root, health);
    return &nfs->backend;
}
