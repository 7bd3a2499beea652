/* The Python literals that an .npy header is made of: dicts, lists, tuples, strings and numbers. */
#pragma once

#include "daemon/format/value.h"

enum literal_encoding {
    LITERAL_LATIN1,
    LITERAL_UTF8,
};

/* The result does not point into `text`. */
struct value *literal_read(struct parser *parser, const uint8_t *text, size_t size,
                           enum literal_encoding encoding);
