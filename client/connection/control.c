#include "client/connection/control.h"

#include <errno.h>
#include <string.h>

#include "client/connection/autostart.h"
#include "client/connection/exchange.h"

static int attempt(struct link **link, struct call *call)
{
    struct address address;

    int status = address_find(&address, &call->error);
    if (status < 0)
        return status;
    status = link_dial(&address, link, call);
    if (status != -EHOSTDOWN || !autostart_is_allowed(&address, call))
        return status;
    status = autostart_run(&address, call);
    return status < 0 ? status : link_dial(&address, link, call);
}

int control_connect(struct link **link, struct call *call)
{
    for (;;) {
        int status = attempt(link, call);

        if (status != -EHOSTDOWN)
            return status;
        status = call_pause(call);
        if (status < 0)
            return status;
    }
}

int control_ask(struct link *link, const char *request, char **answer, struct call *call)
{
    struct link_reply reply = {0};

    call->reached = true;
    int status = exchange_run(link, WIRE_CONTROL, request, strlen(request), &reply, call);
    if (status == 0)
        *answer = reply.body;
    return status;
}

int fc_connect(unsigned flags, struct fc_connection **connection, struct fc_error *error)
{
    struct call call;
    struct link *link = NULL;

    call_init(&call, flags);
    int status = control_connect(&link, &call);
    *connection = (struct fc_connection *)link;
    return call_finish(&call, status, error);
}

void fc_disconnect(struct fc_connection *connection)
{
    link_close((struct link *)connection);
}

int fc_control(struct fc_connection *connection, const char *request, char **reply,
               struct fc_error *error)
{
    struct call call;

    call_init(&call, 0);
    return call_finish(&call, control_ask((struct link *)connection, request, reply, &call), error);
}
