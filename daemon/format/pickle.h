/*
 * Pickle protocols 2 to 5, as data. The machine is pickle's own, a stack and a memo, but where
 * that would import and call something, this one looks it up in a list (global.h).
 */
#pragma once

#include "daemon/format/value.h"

struct pickle_stream {
    const uint8_t *at; /* in the file or in working memory, never in the table */
    const uint8_t *end;
    struct torch_storages *storages; /* what persistent ids refer to; NULL outside a .pt */
};

bool pickle_recognise(const uint8_t *start, size_t size);

/* Reads one pickle, and leaves the stream after it. */
struct value *pickle_read(struct parser *parser, struct pickle_stream *stream);
