/* The one control connection to the daemon. It is made on first use, and again if it breaks. */
#pragma once

#include <jansson.h>

#include "proto/error.h"
#include "tools/featurectl/base/string_list.h"

/* Until this is called, a missing daemon is an error at once. */
void remote_may_start_daemon(void);

/* Gives up on a reply after this long. */
void remote_set_timeout(double seconds);

/* A request for `verb`, from the current directory. */
json_t *remote_new_request(const char *verb);

/* Adds each word once to the list at `key`. Returns an exit status, having named any bad word. */
int remote_add_strings(json_t *request, const char *key, const struct string_list *list);

/* Says nothing, and returns a negative errno. */
int remote_ask(const json_t *request, json_t **reply, struct error *error);

/* These say what went wrong, and return an exit status. */
int remote_request(const json_t *request, json_t **reply);
int remote_status(json_t **reply);

/* The exit status for a request that failed with this negative errno. */
int remote_exit_status(int code);
