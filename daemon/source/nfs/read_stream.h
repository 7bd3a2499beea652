/*
 * READ calls on a connected socket, without libnfs. The file's bytes go from the socket straight to
 * the call's buffer, and the thread sleeps until a large part of them has arrived. libnfs 4 and 5
 * copy them once more, and every version wakes up for each packet.
 */
#pragma once

#include "daemon/base/list.h"
#include "daemon/source/nfs/read_message.h"

/* The caller keeps it, and the call, until `on_reply` or read_stream_free(). */
struct sent_read {
    struct list link;
    struct call *call;
    uint32_t xid;
};

struct read_stream;

/* The socket must not block, and stays the caller's. `on_reply` must not free the stream. */
struct read_stream *read_stream_new(int socket, void (*on_reply)(struct sent_read *read));
void read_stream_free(struct read_stream *stream);

void read_stream_queue(struct read_stream *stream, struct sent_read *read, struct call *call);
bool read_stream_has_output(const struct read_stream *stream);

/*
 * Each returns the number of bytes that it moved, or -1 if the connection has failed. Receiving may
 * find bytes even if the socket does not poll as readable.
 */
ssize_t read_stream_send(struct read_stream *stream);
ssize_t read_stream_receive(struct read_stream *stream);
