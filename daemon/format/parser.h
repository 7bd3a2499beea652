/*
 * The state of one attempt to parse one file: the bytes that are present, and the memory and steps
 * that the attempt may still use.
 *
 * The parser owns all working memory and frees it at the end, so a reader that cannot continue has
 * nothing to clean up. It stops with a longjmp() to format_parse(), for one of three reasons: the
 * file is refused, ranges are missing, or memory has run out. So no function that format_parse()
 * calls returns an error.
 */
#pragma once

#include <setjmp.h>
#include <stdbool.h>

#include "daemon/format/format.h"
#include "proto/error.h"

struct parser {
    const struct format_input *input;
    struct builder *builder;

    /* Shared values, each made on first use. */
    struct value *none;
    struct value *bools[2];
    struct value *small_ints[256];
    struct hash_table *structures; /* dtypes, by their text */

    bool in_storage; /* reading a legacy .pt that lies inside a pickle */

    /* For the table and the tree. */
    enum table_format format;
    uint32_t tree_flags;
    uint64_t end;
    bool has_latin1;    /* a string of Python 2 is not ASCII */
    const char *hidden; /* why the first hidden value is hidden; NULL if there is none */

    struct chunk *chunks;
    uint8_t *spare;
    size_t spare_size;
    uint64_t memory_left;
    uint64_t heap_used;
    uint64_t heap_allowed;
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

/* Counts work that can exceed the file's length. Refuses the file if it passes the limit. */
void parser_charge_steps(struct parser *parser, uint64_t steps);

/* Asks the caller of format_parse() for more heap. Stops the parse if that is not allowed. */
void parser_reserve_heap(struct parser *parser, uint64_t size);

/* Reserves working memory that is about to be allocated. Refuses the file past the limit. */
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

/* How many bytes are present, without a gap, from `offset`. */
uint64_t parser_present(const struct parser *parser, uint64_t offset);

/* True if a range, limited to the file's size, is present. If not, records it as missing. */
bool parser_want(struct parser *parser, uint64_t offset, uint64_t length);

/*
 * Call parser_want() for many ranges first, and then this, so that they are fetched in one round.
 */
void parser_stop_if_missing(struct parser *parser);

/*
 * Returns a range of the file, or stops the parse. `what` names the range in the error for a
 * truncated file.
 */
const uint8_t *parser_require(struct parser *parser, uint64_t offset, uint64_t length,
                              const char *what);

static inline uint64_t little_endian(const uint8_t *bytes, size_t size)
{
    uint64_t number = 0;

    while (size--)
        number = number << 8 | bytes[size];
    return number;
}
