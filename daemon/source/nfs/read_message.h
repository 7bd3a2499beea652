/* The bytes of a READ call, and of the start of its reply (RFC 5531 and RFC 1813). */
#pragma once

#include "daemon/source/nfs/call.h"

enum {
    /* No call is longer, and no reply has more before the file's bytes. */
    READ_MESSAGE_MAX_WORDS = 136,
    READ_MESSAGE_MAX_SIZE = 4 * READ_MESSAGE_MAX_WORDS,
};

/* On TCP, a message is sent in fragments. Each follows a word with its length, and perhaps this. */
#define READ_MESSAGE_LAST_FRAGMENT 0x80000000U

struct read_message {
    uint32_t words[READ_MESSAGE_MAX_WORDS]; /* in network byte order; the first is the xid */
    size_t size;                            /* in bytes */
};

void read_message_encode(struct read_message *message, const struct call *call, uint32_t xid);

/*
 * Sets the call's outcome and results. The reply then has `call->value` bytes of the file, at the
 * offset that this returns. It returns 0 if the reply is malformed.
 */
size_t read_message_decode(const struct read_message *message, struct call *call);
