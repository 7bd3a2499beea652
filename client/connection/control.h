/*
 * Connections for control messages. They open no session, so the daemon does not count a command
 * such as `featurectl status` as a client.
 */
#pragma once

#include "client/connection/link.h"

int control_connect(struct link **link, struct call *call);

/* `answer` is a string to free(). */
int control_ask(struct link *link, const char *request, char **answer, struct call *call);
