#include "daemon/format/parse.h"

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

/* The fuzzers make this 0, so that the sanitizer sees the edges of every allocation. */
#ifndef PARSE_CHUNK_SIZE
#define PARSE_CHUNK_SIZE (32 << 10)
#endif

struct chunk {
    struct chunk *next;
    uint8_t bytes[];
};

static uint64_t memory_limit(const struct format_input *input)
{
    return MIN(MEMORY_FLOOR + MEMORY_PER_BYTE * MIN(input->size, MEMORY_CEILING), MEMORY_CEILING);
}

void parse_init(struct parse *parse, const struct format_input *input)
{
    *parse = (struct parse){
        .input = input,
        .memory_left = memory_limit(input),
        .steps_left = STEPS_FLOOR + STEPS_PER_BYTE * MIN(input->size, MEMORY_CEILING),
    };
}

void parse_release(struct parse *parse)
{
    while (parse->chunks) {
        struct chunk *chunk = parse->chunks;

        parse->chunks = chunk->next;
        free(chunk);
    }
    json_decref(parse->json);
    free(parse->missing);
}

void parse_stop(struct parse *parse, int code)
{
    parse->error.code = code;
    longjmp(parse->stop, 1);
}

void parse_refuse(struct parse *parse, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(parse->error.text, sizeof parse->error.text, format, arguments);
    va_end(arguments);
    parse_stop(parse, -EBADMSG);
}

void parse_spend(struct parse *parse, uint64_t steps)
{
    if (steps > parse->steps_left)
        parse_refuse(parse, "it expands to more objects than the limit for a file of its size");
    parse->steps_left -= steps;
}

void parse_charge(struct parse *parse, uint64_t size)
{
    if (size > parse->memory_left)
        parse_refuse(parse,
                     "it expands past %" PRIu64 " MiB of memory, the limit for a file of its size",
                     memory_limit(parse->input) >> 20);
    parse->memory_left -= size;
}

static uint8_t *add_chunk(struct parse *parse, size_t size)
{
    parse_charge(parse, sizeof(struct chunk) + size);

    struct chunk *chunk = calloc(1, sizeof *chunk + size);
    if (!chunk)
        parse_stop(parse, -ENOMEM);
    chunk->next = parse->chunks;
    parse->chunks = chunk;
    return chunk->bytes;
}

void *parse_alloc(struct parse *parse, uint64_t size)
{
    if (size + 1 > PARSE_CHUNK_SIZE / 4)
        return add_chunk(parse, size);

    size = roundup(MAX(size, 1), sizeof(uint64_t));
    if (size > parse->spare_size) {
        parse->spare = add_chunk(parse, PARSE_CHUNK_SIZE);
        parse->spare_size = PARSE_CHUNK_SIZE;
    }
    parse->spare += size;
    parse->spare_size -= size;
    return parse->spare - size;
}

void *parse_copy(struct parse *parse, const void *bytes, size_t size)
{
    void *copy = parse_alloc(parse, size);

    return size ? memcpy(copy, bytes, size) : copy;
}

char *parse_printf(struct parse *parse, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);

    char *text = parse_alloc(parse, size);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void *parse_grow(struct parse *parse, void *items, uint32_t *capacity, uint64_t count,
                 size_t item_size)
{
    if (items && count <= *capacity)
        return items;

    uint64_t room = MAX(count, 2 * (uint64_t)*capacity);
    if (room > UINT32_MAX)
        parse_charge(parse, UINT64_MAX);

    void *grown = parse_alloc(parse, room * item_size);
    if (items)
        memcpy(grown, items, *capacity * item_size);
    *capacity = (uint32_t)room;
    return grown;
}

bool parse_in_file(const struct parse *parse, const uint8_t *bytes)
{
    return (uintptr_t)bytes - (uintptr_t)parse->input->bytes <= parse->input->size;
}

uint64_t parse_present(const struct parse *parse, uint64_t offset)
{
    size_t low = 0;
    size_t high = parse->input->present_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const struct format_range *range = &parse->input->present[middle];

        if (offset < range->offset)
            high = middle;
        else if (offset - range->offset >= range->length)
            low = middle + 1;
        else
            return range->offset + range->length - offset;
    }
    return 0;
}

bool parse_want(struct parse *parse, uint64_t offset, uint64_t length)
{
    uint64_t size = parse->input->size;
    size_t count = parse->missing_count;

    length = offset < size ? MIN(length, size - offset) : 0;
    if (parse_present(parse, offset) >= length)
        return true;

    if (count) {
        struct format_range *last = &parse->missing[count - 1];

        if (offset >= last->offset && offset <= last->offset + last->length) {
            last->length = MAX(last->length, offset + length - last->offset);
            return false;
        }
    }
    /* Not charged: whether a file is refused must not depend on which pieces were at hand. */
    if (powerof2(count)) {
        void *grown = reallocarray(parse->missing, MAX(2 * count, 1), sizeof *parse->missing);

        if (!grown)
            parse_stop(parse, -ENOMEM);
        parse->missing = grown;
    }
    parse->missing[parse->missing_count++] = (struct format_range){offset, length};
    return false;
}

void parse_await(struct parse *parse)
{
    if (parse->missing_count)
        parse_stop(parse, -EAGAIN);
}

const uint8_t *parse_require(struct parse *parse, uint64_t offset, uint64_t length,
                             const char *what)
{
    if (offset > parse->input->size || length > parse->input->size - offset)
        parse_refuse(parse, "truncated: the file ends inside %s", what);
    if (!parse_want(parse, offset, length))
        parse_stop(parse, -EAGAIN);
    return parse->input->bytes + offset;
}
