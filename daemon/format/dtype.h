/*
 * Element types. We generate each type's text, and never copy it from the file, so NumPy always
 * computes the same size as we do.
 */
#pragma once

#include "daemon/format/value.h"

struct dtype {
    const char *text; /* as in a table_array */
    uint32_t size;
    uint32_t depth;    /* of structures within structures */
    const char *shape; /* of a subarray, which only a field may be: "(2, 3)" */
    const char *torch_name;
};

extern const struct dtype dtype_object;

/* From NumPy's `dtype.str`. */
const struct dtype *dtype_from_str(struct parser *parser, const char *text);

/* From the `descr` of an .npy header. */
const struct dtype *dtype_from_descr(struct parser *parser, struct value *descr);

const struct dtype *dtype_subarray(struct parser *parser, const struct dtype *base,
                                   struct value *lengths);

struct dtype_field {
    struct value *name; /* NULL for padding */
    struct value *title;
    const struct dtype *dtype;
};

/* The fields are contiguous, and in order. */
const struct dtype *dtype_structure(struct parser *parser, const struct dtype_field *fields,
                                    size_t count);

enum dtype_naming {
    DTYPE_TORCH,       /* float32 */
    DTYPE_STORAGE,     /* FloatStorage */
    DTYPE_SAFETENSORS, /* F32 */
};

/* Returns NULL if there is none of that name. */
const struct dtype *dtype_named(enum dtype_naming naming, const char *name);

bool dtype_equal(const struct dtype *a, const struct dtype *b);
bool dtype_is_string(const struct dtype *dtype);
