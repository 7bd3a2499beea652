/*
 * One TCP connection, driven on a network thread. It connects when it is given a call, and has one
 * answer to any last_error: destroy the libnfs context and hand every call back as lost. libnfs is
 * never left to reconnect, because it then passes off a cut reply as a whole one; and it is not
 * trusted to call back, so the calls and their deadlines are kept here.
 */
#pragma once

#include "daemon/base/loop_thread.h"
#include "daemon/source/nfs/call.h"

struct connection;

/* Calls go back by `inbox`, and these functions are for its thread. */
struct connection *connection_new(struct loop_thread *thread, struct inbox *inbox);

/* Once its network thread has ended. */
void connection_free(struct connection *connection);

/* `done` runs when the call has an outcome, and nothing will touch its buffer again. */
void connection_send(struct connection *connection, struct call *call,
                     void (*done)(struct task *task));

/* Loses the calls that were sent before. A later one connects again. */
void connection_close(struct connection *connection);
