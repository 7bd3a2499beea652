#include "daemon/format/parser.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* docs/formats.md states these. */
#define MEMORY_FLOOR (UINT64_C(128) << 20)
#define MEMORY_CEILING (UINT64_C(8) << 30)
enum {
    MEMORY_PER_BYTE = 64,
    STEPS_FLOOR = 1 << 24,
    STEPS_PER_BYTE = 16,
};

enum { HEAP_STEP = 64 << 10 };

/* The fuzzers make this 0, so that the sanitizer sees the edges of every allocation. */
#ifndef PARSER_CHUNK_SIZE
#define PARSER_CHUNK_SIZE (32 << 10)
#endif

struct chunk {
    struct chunk *next;
    uint8_t bytes[];
};

static uint64_t memory_limit(const struct format_input *input)
{
    return MIN(MEMORY_FLOOR + MEMORY_PER_BYTE * MIN(input->size, MEMORY_CEILING), MEMORY_CEILING);
}

void parser_init(struct parser *parser, const struct format_input *input)
{
    *parser = (struct parser){
        .input = input,
        .memory_left = memory_limit(input),
        .steps_left = STEPS_FLOOR + STEPS_PER_BYTE * MIN(input->size, MEMORY_CEILING),
    };
}

void parser_release(struct parser *parser)
{
    while (parser->chunks) {
        struct chunk *chunk = parser->chunks;

        parser->chunks = chunk->next;
        free(chunk);
    }
    json_decref(parser->json);
    free(parser->missing);
}

void parser_stop(struct parser *parser, int code)
{
    parser->error.code = code;
    longjmp(parser->stop, 1);
}

void parser_refuse(struct parser *parser, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(parser->error.text, sizeof parser->error.text, format, arguments);
    va_end(arguments);
    parser_stop(parser, -EBADMSG);
}

void parser_charge_steps(struct parser *parser, uint64_t steps)
{
    if (steps > parser->steps_left)
        parser_refuse(parser, "it expands to more objects than the limit for a file of its size");
    parser->steps_left -= steps;
}

void parser_reserve_heap(struct parser *parser, uint64_t size)
{
    const struct format_input *input = parser->input;

    parser->heap_used += size;
    if (parser->heap_used <= parser->heap_allowed)
        return;
    parser->heap_allowed = roundup(parser->heap_used, HEAP_STEP);
    if (input->may_use && !input->may_use(input, parser->heap_allowed))
        parser_stop(parser, -ENOMEM);
}

void parser_charge_memory(struct parser *parser, uint64_t size)
{
    if (size > parser->memory_left)
        parser_refuse(parser,
                      "it expands past %" PRIu64 " MiB of memory, the limit for a file of its size",
                      memory_limit(parser->input) >> 20);
    parser->memory_left -= size;
    parser_reserve_heap(parser, size);
}

static uint8_t *add_chunk(struct parser *parser, size_t size)
{
    parser_charge_memory(parser, size);
    parser_charge_memory(parser, sizeof(struct chunk));

    struct chunk *chunk = calloc(1, sizeof *chunk + size);
    if (!chunk)
        parser_stop(parser, -ENOMEM);
    chunk->next = parser->chunks;
    parser->chunks = chunk;
    return chunk->bytes;
}

void *parser_alloc(struct parser *parser, uint64_t size)
{
    if (size + 1 > PARSER_CHUNK_SIZE / 4)
        return add_chunk(parser, size);

    size = roundup(MAX(size, 1), sizeof(uint64_t));
    if (size > parser->spare_size) {
        parser->spare = add_chunk(parser, PARSER_CHUNK_SIZE);
        parser->spare_size = PARSER_CHUNK_SIZE;
    }
    parser->spare += size;
    parser->spare_size -= size;
    return parser->spare - size;
}

void *parser_copy(struct parser *parser, const void *bytes, size_t size)
{
    void *copy = parser_alloc(parser, size);

    return size ? memcpy(copy, bytes, size) : copy;
}

char *parser_printf(struct parser *parser, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);

    char *text = parser_alloc(parser, size);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void *parser_grow(struct parser *parser, void *items, uint32_t *capacity, uint64_t count,
                  size_t item_size)
{
    if (items && count <= *capacity)
        return items;

    uint64_t room = MAX(count, 2 * (uint64_t)*capacity);
    if (room > UINT32_MAX)
        parser_charge_memory(parser, UINT64_MAX);

    void *grown = parser_alloc(parser, room * item_size);
    if (items)
        memcpy(grown, items, *capacity * item_size);
    *capacity = (uint32_t)room;
    return grown;
}

bool parser_in_file(const struct parser *parser, const uint8_t *bytes)
{
    return (uintptr_t)bytes - (uintptr_t)parser->input->bytes <= parser->input->size;
}

uint64_t parser_present(const struct parser *parser, uint64_t offset)
{
    size_t low = 0;
    size_t high = parser->input->present_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const struct format_range *range = &parser->input->present[middle];

        if (offset < range->offset)
            high = middle;
        else if (offset - range->offset >= range->length)
            low = middle + 1;
        else
            return range->offset + range->length - offset;
    }
    return 0;
}

bool parser_want(struct parser *parser, uint64_t offset, uint64_t length)
{
    uint64_t size = parser->input->size;
    size_t count = parser->missing_count;

    length = offset < size ? MIN(length, size - offset) : 0;
    if (parser_present(parser, offset) >= length)
        return true;

    if (count) {
        struct format_range *last = &parser->missing[count - 1];

        if (offset >= last->offset && offset <= last->offset + last->length) {
            last->length = MAX(last->length, offset + length - last->offset);
            return false;
        }
    }
    /*
     * This memory is not charged, because a refusal must not depend on which ranges were present.
     */
    if (powerof2(count)) {
        parser_reserve_heap(parser, MAX(count, 1) * sizeof *parser->missing);

        void *grown = reallocarray(parser->missing, MAX(2 * count, 1), sizeof *parser->missing);

        if (!grown)
            parser_stop(parser, -ENOMEM);
        parser->missing = grown;
    }
    parser->missing[parser->missing_count++] = (struct format_range){offset, length};
    return false;
}

void parser_stop_if_missing(struct parser *parser)
{
    if (parser->missing_count)
        parser_stop(parser, -EAGAIN);
}

const uint8_t *parser_require(struct parser *parser, uint64_t offset, uint64_t length,
                              const char *what)
{
    if (offset > parser->input->size || length > parser->input->size - offset)
        parser_refuse(parser, "truncated: the file ends inside %s", what);
    if (!parser_want(parser, offset, length))
        parser_stop(parser, -EAGAIN);
    return parser->input->bytes + offset;
}
