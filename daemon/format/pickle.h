/*
 * Reads pickle protocols 0 to 5 as data. It has a stack and a memo, as Python's unpickler does. But
 * where Python would import and call a name, this looks the name up in a fixed list (global.h).
 */
#pragma once

#include "daemon/format/value.h"

struct pickle_stream {
    const uint8_t *at; /* in the file or in working memory, never in the table */
    const uint8_t *end;
    struct torch_storages *storages; /* what persistent ids refer to; NULL outside a .pt */
};

/* Reads one pickle, and leaves the stream after it. */
struct value *pickle_read(struct parser *parser, struct pickle_stream *stream);
