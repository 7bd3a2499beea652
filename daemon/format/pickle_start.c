#include "daemon/format/pickle_start.h"

#include <string.h>

#include "daemon/format/opcode.h"
#include "daemon/format/parser.h"

enum { ENOUGH_NUMBERS = 16 };

#define INVALID SIZE_MAX

/* The first pickle of a legacy .pt, which has nothing in its memo. */
#define TORCH_MAGIC "L119547037146038801333356L\n."

static size_t line_size(const uint8_t *at, size_t left, const char *first_characters)
{
    const uint8_t *end = memchr(at, '\n', left);

    if (left && first_characters && (!*at || !strchr(first_characters, *at)))
        return INVALID;
    return end ? (size_t)(end - at) + 1 : left + 1;
}

/* For the opcodes that can come before the memo is used. The result may be more than `left`. */
static size_t argument_size(uint8_t opcode, const uint8_t *at, size_t left)
{
    switch (opcode) {
    case OP_MARK:
    case OP_NONE:
    case OP_EMPTY_TUPLE:
    case OP_EMPTY_LIST:
    case OP_EMPTY_DICT:
    case OP_TUPLE:
    case OP_LIST:
    case OP_DICT:
        return 0;
    case OP_BININT1:
        return 1;
    case OP_BININT2:
        return 2;
    case OP_BININT:
        return 4;
    case OP_BINFLOAT:
        return 8;
    case OP_SHORT_BINSTRING:
        return left < 1 ? 1 : 1U + *at;
    case OP_BINSTRING:
    case OP_BINUNICODE:
        return left < 4 ? 4 : 4 + little_endian(at, 4);
    case OP_INT:
    case OP_LONG:
    case OP_FLOAT:
        return line_size(at, left, "-0123456789in");
    case OP_STRING:
        return line_size(at, left, "'\"");
    case OP_UNICODE:
        return line_size(at, left, NULL);
    case OP_GLOBAL:
    case OP_INST: {
        size_t module = line_size(at, left, NULL);

        return module > left ? module : module + line_size(at + module, left - module, NULL);
    }
    default:
        return INVALID;
    }
}

static bool is_protocol_0_or_1(const uint8_t *start, size_t size)
{
    unsigned values = 0;

    for (size_t at = 0; at < size;) {
        uint8_t opcode = start[at++];
        size_t left = size - at;

        /* The memo counts from 0, or from 1 in Python 2's cPickle. */
        if (opcode == OP_BINPUT)
            return values && left && start[at] <= 1;
        if (opcode == OP_PUT)
            return values && line_size(start + at, left, "01") == 2;
        if (opcode == OP_STOP)
            return values && !left;

        size_t argument = argument_size(opcode, start + at, left);
        if (argument == INVALID)
            return false;
        at += argument;
        values += opcode != OP_MARK;
    }
    /* A long tuple of numbers enters the memo only at its end. */
    return start[0] == OP_MARK && values >= ENOUGH_NUMBERS;
}

bool pickle_start_recognise(const uint8_t *start, size_t size)
{
    if (size < 2)
        return false;
    if (start[0] == OP_PROTO)
        return start[1] >= 2 && start[1] <= PICKLE_NEWEST_PROTOCOL;
    return is_protocol_0_or_1(start, size) ||
           (size > strlen(TORCH_MAGIC) && memcmp(start, TORCH_MAGIC, strlen(TORCH_MAGIC)) == 0);
}
