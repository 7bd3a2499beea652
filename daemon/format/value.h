/*
 * A Python object, as data. Every format's reader returns one. keys.c and tree.c make the table
 * from it.
 */
#pragma once

#include "daemon/format/blob.h"
#include "proto/tree.h"

/* Kinds that exist only while a pickle is read, beside those of `enum tree_kind`. */
enum {
    VALUE_GLOBAL = TREE_KIND_COUNT,
    VALUE_STORAGE_CLASS,
    VALUE_ARRAY_WITHOUT_STATE, /* until pickle's BUILD gives it a state */
    VALUE_DTYPE_WITHOUT_STATE,
    VALUE_HIDDEN, /* an object that cannot be read as data: see value_hidden() */
};

/* Flags that never reach a tree, beside those of `enum tree_node_flags`. */
enum {
    VALUE_LATIN1 = 1 << 6,        /* a string whose bytes are still Latin-1, and not UTF-8 */
    VALUE_DICT_SUBCLASS = 1 << 7, /* a dict that was a hidden object until it was given items */
};

struct value {
    uint8_t kind;
    uint8_t flags; /* enum tree_node_flags */

    /* Set by value_validate(). */
    bool in_progress;
    int8_t rank; /* the most dimensions that an array in it could get by stacking; -1 if none */

    uint32_t node; /* its number in the tree, plus 1 */
    union {
        int64_t integer;
        double real;
        struct blob blob;
        const struct global *global;
        struct {
            struct value **items; /* the children that proto/tree.h lists */
            uint32_t count;
            uint32_t capacity;
            union {
                const struct array *array;  /* of an array, scalar, tensor or parameter */
                const struct dtype *dtype;  /* of a dtype, storage or storage class */
                struct hash_table *members; /* of a dict, once it has been searched */
                const char *name; /* of a hidden global, with its module; otherwise NULL */
            };
        };
    };
};

struct value *value_new(struct parser *parser, unsigned kind);
struct value *value_none(struct parser *parser);
struct value *value_int(struct parser *parser, int64_t integer);
struct value *value_float(struct parser *parser, double real);
struct value *value_bool(struct parser *parser, bool truth);
struct value *value_blob(struct parser *parser, unsigned kind, struct blob blob);
struct value *value_array(struct parser *parser, unsigned kind, const struct array *array);

/* An integer in little-endian two's complement. More than 8 bytes must outlive the parse. */
struct value *value_signed(struct parser *parser, const uint8_t *bytes, size_t size);

/* Refuses bytes that are not UTF-8. They must outlive the parse. */
struct value *value_str(struct parser *parser, const void *bytes, size_t size);

/* A string of Python 2. It may be text or an array's data, so it is converted only when needed. */
struct value *value_latin1(struct parser *parser, const uint8_t *bytes, size_t size);

/* Returns a string's bytes as UTF-8, or refuses the file if `value` is not a string. */
const struct blob *value_utf8(struct parser *parser, struct value *value, const char *what);

/* Returns a string's bytes as Latin-1, or refuses the file. */
struct blob value_encode_latin1(struct parser *parser, struct value *value, const char *what);

/*
 * Stands for an object that needs code, or that is not supported. It has no key, and the file
 * cannot be loaded whole, but the arrays beside it are read. The first reason is reported.
 */
struct value *value_hidden(struct parser *parser, const char *reason);

/* Whether `value` is the hidden global of that full name, such as "collections.Counter". */
bool value_is_named(const struct value *value, const char *name);

/* Whether `value` is a tuple, and one of its own items is hidden. */
bool value_has_hidden_item(struct parser *parser, const struct value *value);

struct value *value_of(struct parser *parser, unsigned kind, struct value *const *items,
                       size_t count);
void value_extend(struct parser *parser, struct value *value, struct value *const *items,
                  size_t count);
void value_set(struct parser *parser, struct value *dict, struct value *key, struct value *item);

/* Returns `value`, or refuses the file if it is NULL or of another kind. */
struct value *value_expect(struct parser *parser, struct value *value, unsigned kind,
                           const char *what);

/* Returns a tuple's items, or refuses the file unless it has from `least` to `most` of them. */
struct value **value_unpack(struct parser *parser, struct value *tuple, size_t least, size_t most,
                            const char *what);

/* Returns a whole number that is not negative, or refuses the file. */
int64_t value_natural(struct parser *parser, struct value *value, const char *what);

/* Returns a string that holds no NUL, terminated, or refuses the file. */
const char *value_text(struct parser *parser, struct value *value, const char *what);

bool value_is(const struct value *value, const char *text);

/* Returns what a small dict has under a string, or NULL. */
struct value *value_get(const struct value *dict, const char *key);

/*
 * Refuses a value that is cyclic, is too deep, is too large when shared objects are counted each
 * time, or is unfinished. Hides what is not data, and sets `rank` in every value.
 */
void value_validate(struct parser *parser, struct value *root);

static inline bool value_has_items(const struct value *value)
{
    return value->kind >= TREE_LIST && value->kind < TREE_KIND_COUNT;
}

static inline bool value_is_dict(const struct value *value)
{
    return value->kind == TREE_DICT || value->kind == TREE_ORDERED_DICT;
}
