/*
 * A reply's first bytes are collected in `head`, and decoded. They name the call, and so the buffer
 * for the rest. A reply counts only once its last fragment has ended, with all that it announced.
 */
#include "daemon/source/nfs/read_stream.h"

#include <arpa/inet.h>
#include <errno.h>
#include <event2/buffer.h>
#include <stdlib.h>
#include <sys/param.h>

#include "daemon/common/alloc.h"
#include "proto/clock.h"

enum {
    MAX_LOW_WATER = 512 << 10, /* more saves nothing, and enlarges the socket's buffer */
    MIN_LOW_WATER = 32 << 10,  /* for less, setting it costs more than the wake-ups */
};

struct incoming_reply {
    uint32_t marker;    /* of the current fragment, in network byte order */
    size_t marker_size; /* how much of it has arrived */
    size_t fragment_left;

    struct read_message head;
    struct sent_read *read; /* NULL until the head is decoded */
    char *buffer;           /* for the rest of the file's bytes */
    size_t buffer_left;
};

struct read_stream {
    int socket;
    void (*on_reply)(struct sent_read *read);
    uint32_t last_xid;
    struct list sent;
    struct evbuffer *output;
    int low_water;
    struct incoming_reply reply;
};

struct read_stream *read_stream_new(int socket, void (*on_reply)(struct sent_read *read))
{
    struct read_stream *stream = alloc_one(struct read_stream);

    stream->socket = socket;
    stream->on_reply = on_reply;
    stream->last_xid = (uint32_t)clock_wall_ns();
    stream->output = alloc_check(evbuffer_new());
    stream->low_water = 1;
    list_init(&stream->sent);
    return stream;
}

void read_stream_free(struct read_stream *stream)
{
    if (stream)
        evbuffer_free(stream->output);
    free(stream);
}

void read_stream_queue(struct read_stream *stream, struct sent_read *read, struct call *call)
{
    struct read_message message;

    *read = (struct sent_read){.call = call, .xid = ++stream->last_xid};
    list_append(&stream->sent, &read->link);
    read_message_encode(&message, call, read->xid);

    uint32_t marker = htonl(READ_MESSAGE_LAST_FRAGMENT | (uint32_t)message.size);
    evbuffer_add(stream->output, &marker, sizeof marker);
    evbuffer_add(stream->output, message.words, message.size);
}

bool read_stream_has_output(const struct read_stream *stream)
{
    return evbuffer_get_length(stream->output);
}

ssize_t read_stream_send(struct read_stream *stream)
{
    int sent = read_stream_has_output(stream) ? evbuffer_write(stream->output, stream->socket) : 0;

    return sent < 0 && errno == EAGAIN ? 0 : sent;
}

static bool has_marker(const struct incoming_reply *reply)
{
    return reply->marker_size == sizeof reply->marker;
}

/* Where the socket's next bytes belong. The padding after the file's bytes overwrites the head. */
static struct iovec next_place(struct incoming_reply *reply)
{
    char *head = (char *)reply->head.words;
    struct iovec place = {head, READ_MESSAGE_MAX_SIZE};

    if (!has_marker(reply))
        return (struct iovec){(char *)&reply->marker + reply->marker_size,
                              sizeof reply->marker - reply->marker_size};
    if (!reply->read)
        place = (struct iovec){head + reply->head.size, READ_MESSAGE_MAX_SIZE - reply->head.size};
    else if (reply->buffer_left)
        place = (struct iovec){reply->buffer, reply->buffer_left};
    place.iov_len = MIN(place.iov_len, reply->fragment_left);
    return place;
}

static void advance(struct incoming_reply *reply, size_t size)
{
    if (!has_marker(reply)) {
        reply->marker_size += size;
        reply->fragment_left = ntohl(reply->marker) & ~READ_MESSAGE_LAST_FRAGMENT;
        return;
    }
    reply->fragment_left -= size;
    if (!reply->read) {
        reply->head.size += size;
    } else if (reply->buffer_left) {
        reply->buffer += size;
        reply->buffer_left -= size;
    }
}

static struct sent_read *find_read(const struct read_stream *stream, uint32_t xid)
{
    list_for_each (read, &stream->sent, struct sent_read, link)
        if (read->xid == xid)
            return read;
    return NULL;
}

static bool decode_head(struct read_stream *stream)
{
    struct incoming_reply *reply = &stream->reply;

    reply->read = find_read(stream, ntohl(reply->head.words[0]));
    size_t offset = reply->read ? read_message_decode(&reply->head, reply->read->call) : 0;
    if (!offset)
        return false;

    const struct call *call = reply->read->call;
    size_t in_head = MIN(reply->head.size - offset, call->value);
    memcpy(call->buffer, (const char *)reply->head.words + offset, in_head);
    reply->buffer = call->buffer + in_head;
    reply->buffer_left = call->value - in_head;
    return true;
}

/* Acts on what has arrived. Returns false if it is not a proper reply to one of our calls. */
static bool interpret(struct read_stream *stream)
{
    struct incoming_reply *reply = &stream->reply;
    bool ends_fragment = has_marker(reply) && !reply->fragment_left;
    bool ends_reply = ends_fragment && ntohl(reply->marker) & READ_MESSAGE_LAST_FRAGMENT;

    if (ends_fragment)
        reply->marker_size = 0;
    if (!reply->read && (ends_reply || reply->head.size == READ_MESSAGE_MAX_SIZE) &&
        !decode_head(stream))
        return false;
    if (!ends_reply)
        return true;
    if (reply->buffer_left)
        return false;
    list_remove(&reply->read->link);
    stream->on_reply(reply->read);
    *reply = (struct incoming_reply){0};
    return true;
}

/* The socket polls as readable only when it has this much, so it must be sure to come. */
static void set_low_water(struct read_stream *stream)
{
    size_t expected = next_place(&stream->reply).iov_len;
    int bytes = expected < MIN_LOW_WATER ? 1 : (int)MIN(expected, MAX_LOW_WATER);

    if (bytes != stream->low_water)
        setsockopt(stream->socket, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes);
    stream->low_water = bytes;
}

ssize_t read_stream_receive(struct read_stream *stream)
{
    ssize_t total = 0;

    for (bool may_have_more = true; may_have_more;) {
        struct iovec place = next_place(&stream->reply);
        ssize_t size = recv(stream->socket, place.iov_base, place.iov_len, 0);

        if (size < 0 && errno == EAGAIN)
            break;
        if (size <= 0)
            return -1;
        advance(&stream->reply, (size_t)size);
        if (!interpret(stream))
            return -1;
        total += size;
        may_have_more = (size_t)size == place.iov_len && !list_is_empty(&stream->sent);
    }
    set_low_water(stream);
    return total;
}
