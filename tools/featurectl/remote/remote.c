#include "tools/featurectl/remote/remote.h"

#include <errno.h>
#include <featurecache.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/common/alloc.h"
#include "daemon/common/json.h"
#include "proto/clock.h"
#include "proto/units.h"
#include "tools/featurectl/base/output.h"

static struct fc_connection *connection;
static unsigned connect_flags = FC_NO_START | FC_NO_WAIT;
static double timeout = INFINITY;

void remote_may_start_daemon(void)
{
    connect_flags = 0;
}

void remote_set_timeout(double seconds)
{
    timeout = seconds;
}

json_t *remote_new_request(const char *verb)
{
    char cwd[PATH_MAX];

    /* `cwd` is left out if it is unknown or not UTF-8. Names and absolute paths still work. */
    return json_pack("{ss so*}", "verb", verb, "cwd", json_string(getcwd(cwd, sizeof cwd)));
}

int remote_add_strings(json_t *request, const char *key, const struct string_list *list)
{
    json_auto_t *seen = json_object();

    if (list->count && !json_object_get(request, key))
        json_put(request, key, json_array());
    for (size_t i = 0; i < list->count; i++) {
        const char *string = list->items[i];

        if (json_object_get(seen, string))
            continue;
        if (json_object_set(seen, string, json_true()))
            return output_fail(EXIT_FAILED, "%s is not UTF-8: give a directory above it instead",
                               string);
        json_push(json_object_get(request, key), json_string(string));
    }
    return EXIT_DONE;
}

static bool is_past(void *deadline)
{
    return clock_now() > *(const double *)deadline;
}

static int exchange(const json_t *request, char **reply, struct fc_error *error)
{
    char *text = alloc_check(json_dumps(request, JSON_COMPACT));
    double began = clock_now();
    double deadline = began + timeout;

    fc_set_interrupt(is_past, &deadline);
    int result = connection ? 0 : fc_connect(connect_flags, &connection, error);
    /* With no daemon, connecting fails at once. A slow failure means that a daemon is stuck. */
    if (result == -EHOSTDOWN && connect_flags & FC_NO_WAIT && clock_now() - began > 1)
        result = -ETIMEDOUT;
    if (!result)
        result = fc_control(connection, text, reply, error);
    fc_set_interrupt(NULL, NULL);
    free(text);
    if (connection && (result == -EHOSTDOWN || result == -EINTR)) {
        fc_disconnect(connection);
        connection = NULL;
    }
    return result;
}

int remote_ask(const json_t *request, json_t **reply, struct error *error)
{
    struct fc_error failure;
    char *text = NULL;
    int result = exchange(request, &text, &failure);

    if (result == -EINTR)
        return error_set(error, -ETIMEDOUT, "the daemon did not answer within %s",
                         units_time(timeout).text);
    if (result)
        return error_set(error, result, "%s", failure.text);
    *reply = json_loads(text, 0, NULL);
    free(text);
    return *reply ? 0 : error_set(error, -EPROTO, "the daemon's reply is not JSON");
}

int remote_request(const json_t *request, json_t **reply)
{
    struct error error;
    int result = remote_ask(request, reply, &error);

    return result ? output_fail(remote_exit_status(result), "%s", error.text) : EXIT_DONE;
}

int remote_status(json_t **reply)
{
    json_auto_t *request = remote_new_request("status");

    return remote_request(request, reply);
}

int remote_exit_status(int code)
{
    return code == -EHOSTDOWN || code == -ETIMEDOUT ? EXIT_NO_DAEMON : EXIT_FAILED;
}
