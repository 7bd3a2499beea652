/*
 * One TCP connection, run by a network thread. It connects when it is given a call. After any error
 * it destroys the libnfs context, and returns every call as lost.
 *
 * We never let libnfs reconnect, because it can then report a truncated reply as a complete one. It
 * also sometimes fails to call its callback, so this file keeps its own list of calls and their
 * deadlines.
 *
 * libnfs connects, and makes every call but READ. For those, read_stream.h borrows its socket while
 * it has no call in flight.
 */
#pragma once

#include "daemon/base/loop_thread.h"
#include "daemon/source/nfs/call.h"

struct connection;

/* Finished calls are posted to `inbox`. Call these functions on that inbox's thread. */
struct connection *connection_new(struct loop_thread *thread, struct inbox *inbox);

/* Call it only after the network thread has ended. */
void connection_free(struct connection *connection);

/* `done` runs when the call has an outcome. After that, nothing writes to the call's buffer. */
void connection_send(struct connection *connection, struct call *call,
                     void (*done)(struct task *task));

/* Returns the calls that were sent so far as lost. A later call connects again. */
void connection_close(struct connection *connection);
