/* NumPy's .npy: a magic string, a version, a header that is a Python dict, then the elements. */
#pragma once

#include "daemon/format/value.h"

bool npy_recognise(const uint8_t *start, size_t size);

/* The same for a member of an archive. */
bool npy_recognise_blob(struct parser *parser, const struct blob *blob);

/* Records the header as missing, if it is not present. */
void npy_want_header(struct parser *parser, const struct blob *blob);

/* Returns an array, an array of objects, or a hidden value. It may point to `blob`. */
struct value *npy_read(struct parser *parser, struct blob *blob);
