#include "client/connection/request.h"

#include <errno.h>
#include <stdlib.h>

#include "client/connection/autostart.h"
#include "client/connection/exchange.h"
#include "client/connection/session.h"

static int open_session(struct session_peer *peer, struct call *call)
{
    int status = session_renew(peer, call);

    if (status != -EHOSTDOWN || !autostart_is_allowed(&peer->address, call))
        return status;
    status = autostart_run(&peer->address, call);
    return status < 0 ? status : session_renew(peer, call);
}

/*
 * The daemon may have restarted between the session's hello and this new connection, and locations
 * from the new daemon mean nothing in the old one's segments. If the session's daemon is still
 * alive after the link's first reply, then that reply came from it.
 */
static int verify_instance(struct link *link, uint64_t instance, struct call *call)
{
    struct session_peer now;
    int status = session_renew(&now, call);

    if (status < 0)
        return status;
    if (now.instance != instance)
        return error_set(&call->error, -EHOSTDOWN, "the daemon has restarted");
    link->instance = instance;
    return 0;
}

int request_run_on(struct link *link, struct request *request, struct call *call)
{
    return exchange_run(link, request->type, request->body, request->size, &request->reply, call);
}

static int attempt(struct request *request, struct call *call)
{
    struct session_peer peer;

    int status = open_session(&peer, call);
    if (status < 0)
        return status;
    request->link = link_take_idle(peer.instance);
    if (!request->link)
        status = link_open(&peer.address, &request->link, call);
    if (status == 0)
        status = request_run_on(request->link, request, call);
    if (status == 0 && !request->link->instance)
        status = verify_instance(request->link, peer.instance, call);
    if (status < 0)
        request_finish(request);
    return status;
}

int request_run(struct request *request, struct call *call)
{
    for (;;) {
        int status = attempt(request, call);

        if (status != -EHOSTDOWN && status != -ESTALE)
            return status;
        status = call_pause(call);
        if (status < 0)
            return status;
    }
}

void request_finish(struct request *request)
{
    if (request->link && request->link->instance)
        link_make_idle(request->link);
    else
        link_close(request->link);
    request->link = NULL;
    free(request->reply.body);
    request->reply.body = NULL;
}

int request_segments(struct request *request, const uint32_t *ids, size_t count, struct call *call)
{
    *request = (struct request){.type = WIRE_SEGMENTS, .body = ids, .size = count * sizeof *ids};

    int status = request_run(request, call);
    if (status < 0 || request->reply.size == request->link->fd_count * sizeof(struct wire_segment))
        return status;
    request_finish(request);
    return request_malformed(call);
}

int request_malformed(struct call *call)
{
    return error_set(&call->error, -EPROTO, "the daemon's reply is malformed");
}

int request_lacks_results(struct call *call)
{
    return error_set(&call->error, -EPROTONOSUPPORT,
                     "this daemon is too old for decode=: upgrade featurecached, and restart it");
}
