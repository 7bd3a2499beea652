/*
 * One attempt at one file: the bytes at hand, and what the attempt may spend.
 *
 * All working memory belongs to the parser and is freed with it, so a reader that cannot go on has
 * nothing to undo. It jumps back to format_parse(): with a refusal, with the ranges that it lacks,
 * or out of memory. No function below format_parse() returns an error.
 */
#pragma once

#include <setjmp.h>
#include <stdbool.h>

#include "daemon/format/format.h"
#include "proto/error.h"

struct parser {
    const struct format_input *input;
    struct builder *builder;

    /* Made once each. */
    struct value *none;
    struct value *bools[2];
    struct value *small_ints[256];
    struct hash_table *structures; /* dtypes, by their text */

    bool in_storage; /* reading a legacy .pt that lies inside a pickle */

    /* For the table and the tree. */
    enum table_format format;
    uint32_t tree_flags;
    uint64_t end;

    struct chunk *chunks;
    uint8_t *spare;
    size_t spare_size;
    uint64_t memory_left;
    uint64_t steps_left;
    struct json_t *json;

    jmp_buf stop;
    struct error error;
    struct format_range *missing;
    size_t missing_count;
};

void parser_init(struct parser *parser, const struct format_input *input);
void parser_release(struct parser *parser);

_Noreturn void parser_stop(struct parser *parser, int code);
__attribute__((format(printf, 2, 3))) _Noreturn void parser_refuse(struct parser *parser,
                                                                   const char *format, ...);

/* Counts work that the file's length does not bound. */
void parser_charge_steps(struct parser *parser, uint64_t steps);

/* Counts memory that a library is about to allocate. */
void parser_charge_memory(struct parser *parser, uint64_t size);

/* Zeroed. */
__attribute__((returns_nonnull)) void *parser_alloc(struct parser *parser, uint64_t size);
__attribute__((returns_nonnull)) void *parser_copy(struct parser *parser, const void *bytes,
                                                   size_t size);
__attribute__((returns_nonnull, format(printf, 2, 3))) char *parser_printf(struct parser *parser,
                                                                           const char *format, ...);

/* Returns `items`, or a copy of it, with room for `count` items. */
__attribute__((returns_nonnull)) void *parser_grow(struct parser *parser, void *items,
                                                   uint32_t *capacity, uint64_t count,
                                                   size_t item_size);

bool parser_in_file(const struct parser *parser, const uint8_t *bytes);

/* How many bytes are at hand from `offset` on. */
uint64_t parser_present(const struct parser *parser, uint64_t offset);

/* Whether a range, cut to the file's size, is at hand. If not, it is noted as missing. */
bool parser_want(struct parser *parser, uint64_t offset, uint64_t length);

/* Stops if anything has been noted as missing. Wanting many ranges first saves round trips. */
void parser_stop_if_missing(struct parser *parser);

/* Returns a range of the file, or stops. `what` names it, in case the file ends too soon. */
const uint8_t *parser_require(struct parser *parser, uint64_t offset, uint64_t length,
                              const char *what);

static inline uint64_t little_endian(const uint8_t *bytes, size_t size)
{
    uint64_t number = 0;

    while (size--)
        number = number << 8 | bytes[size];
    return number;
}
