/* The one control connection to the daemon. It is made on first use, and again if it breaks. */
#pragma once

#include <jansson.h>

#include "proto/error.h"
#include "tools/featurectl/base/path_list.h"

/*
 * Lets requests start the user's own daemon and wait for it. By default they fail at once if there
 * is no daemon.
 */
void remote_may_start_daemon(void);

/* Gives up on a reply after this long. */
void remote_set_timeout(double seconds);

/* Makes a request for `verb` that includes the current directory, for relative paths. */
json_t *remote_new_request(const char *verb);

/*
 * Adds the strings, without duplicates, to the array at `key`. Prints an error for a string that is
 * not UTF-8. Returns an exit status.
 */
int remote_add_strings(json_t *request, const char *key, const struct string_list *list);

/* Prints nothing. Returns 0 or a negative errno. */
int remote_ask(const json_t *request, json_t **reply, struct error *error);

/* These print any error, and return an exit status. */
int remote_request(const json_t *request, json_t **reply);
int remote_status(json_t **reply);

/* The exit status for a request that failed with this negative errno. */
int remote_exit_status(int code);
