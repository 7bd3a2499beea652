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
    bool lacks_descr; /* it has fields that overlap or are out of order, at some depth */
};

extern const struct dtype dtype_object;

/* Any type whose elements are objects in part, or need code. An array of it is hidden. */
extern const struct dtype dtype_hidden;
#define DTYPE_HIDDEN_REASON "a structured dtype that holds objects is not supported"

static inline bool dtype_has_objects(const struct dtype *dtype)
{
    return dtype == &dtype_object || dtype == &dtype_hidden;
}

/* The type as a Python literal: its text in quotes, a list, a dict, or a subarray's tuple. */
const char *dtype_literal(struct parser *parser, const struct dtype *dtype);

/* From NumPy's `dtype.str`. */
const struct dtype *dtype_from_str(struct parser *parser, const char *text);

/* From the `descr` of an .npy header. */
const struct dtype *dtype_from_descr(struct parser *parser, struct value *descr);

const struct dtype *dtype_subarray(struct parser *parser, const struct dtype *base,
                                   struct value *lengths);

struct dtype_field {
    struct value *name;
    struct value *title; /* may be NULL */
    const struct dtype *dtype;
    uint64_t offset;
};

const struct dtype *dtype_structure(struct parser *parser, const struct dtype_field *fields,
                                    size_t count, uint64_t size);

enum dtype_naming {
    DTYPE_TORCH,       /* float32 */
    DTYPE_STORAGE,     /* FloatStorage */
    DTYPE_SAFETENSORS, /* F32 */
};

/* Returns NULL if there is none of that name. */
const struct dtype *dtype_named(enum dtype_naming naming, const char *name);

bool dtype_equal(const struct dtype *a, const struct dtype *b);
bool dtype_is_string(const struct dtype *dtype);
