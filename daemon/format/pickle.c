#include "daemon/format/pickle.h"

#include <string.h>
#include <sys/param.h>

#include "daemon/format/global.h"
#include "daemon/format/opcode.h"
#include "daemon/format/pickle_start.h"
#include "daemon/format/pickle_text.h"
#include "daemon/format/torch.h"

enum {
    TORCH_PROTOCOL = 2,
    MAX_NAME = 1024,

    /*
     * Other data can begin like a pickle, but fails within a few opcodes. So for the first opcodes
     * we ask for only a few bytes, and after them for the whole file.
     */
    SNIFF_OPCODES = 4,
    SNIFF_BYTES = 4096,
};

struct machine {
    struct parser *parser;
    struct pickle_stream *stream;
    const uint8_t *ready; /* the end of the bytes that are present */
    uint64_t opcodes;

    struct value **stack; /* a mark is NULL */
    uint32_t height;
    uint32_t stack_capacity;

    struct value **memo;
    uint32_t memo_count;
    uint32_t memo_capacity;
};

static void check_left(struct machine *machine, uint64_t size)
{
    if (size > (uint64_t)(machine->stream->end - machine->stream->at))
        parser_refuse(machine->parser, "truncated: the pickle ends too soon");
}

/* Skips bytes. They need not be present. */
static const uint8_t *skip(struct machine *machine, uint64_t size)
{
    check_left(machine, size);
    machine->stream->at += size;
    return machine->stream->at - size;
}

static void fetch(struct machine *machine, const uint8_t *bytes, uint64_t size)
{
    struct parser *parser = machine->parser;

    if (!parser_in_file(parser, bytes)) {
        machine->ready = machine->stream->end;
        return;
    }

    uint64_t offset = (uint64_t)(bytes - parser->input->bytes);
    uint64_t present = parser_present(parser, offset);
    if (present < size) {
        if (machine->opcodes > SNIFF_OPCODES)
            parser_want(parser, 0, parser->input->size);
        else
            parser_want(parser, offset, MAX(size, SNIFF_BYTES));
        parser_stop_if_missing(parser);
    }
    machine->ready = bytes + present;
}

static const uint8_t *take(struct machine *machine, uint64_t size)
{
    const uint8_t *bytes = skip(machine, size);

    if (machine->stream->at > machine->ready)
        fetch(machine, bytes, size);
    return bytes;
}

static uint64_t take_number(struct machine *machine, size_t width)
{
    return little_endian(take(machine, width), width);
}

static struct blob take_line(struct machine *machine)
{
    const uint8_t *start = machine->stream->at;

    while (*take(machine, 1) != '\n')
        continue;
    return (struct blob){.bytes = start, .size = (uint64_t)(machine->stream->at - 1 - start)};
}

static const char *take_name(struct machine *machine)
{
    const uint8_t *line = machine->stream->at;
    int size = 0;

    for (; *take(machine, 1) != '\n'; size++)
        if (size == MAX_NAME || !line[size])
            parser_refuse(machine->parser, "damaged: the name of a global is not valid");
    return parser_printf(machine->parser, "%.*s", size, line);
}

static uint64_t take_index(struct machine *machine)
{
    struct value *index = pickle_text_int(machine->parser, take_line(machine));

    return (uint64_t)value_natural(machine->parser, index, "a place in the pickle's memo");
}

static void push(struct machine *machine, struct value *value)
{
    if (machine->height == machine->stack_capacity)
        machine->stack = parser_grow(machine->parser, machine->stack, &machine->stack_capacity,
                                     machine->height + 8, sizeof(struct value *));
    machine->stack[machine->height++] = value;
}

/* The result is valid until the next push. */
static struct value **pop_many(struct machine *machine, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++, machine->height--)
        if (!machine->height || !machine->stack[machine->height - 1])
            parser_refuse(machine->parser, "damaged: the pickle's stack underflows");
    return machine->stack + machine->height;
}

static struct value *pop(struct machine *machine)
{
    return *pop_many(machine, 1);
}

static struct value *top(struct machine *machine)
{
    struct value *value = pop(machine);

    machine->height++;
    return value;
}

static struct value **pop_to_mark(struct machine *machine, uint32_t *count)
{
    for (*count = 0; machine->height; ++*count)
        if (!machine->stack[--machine->height])
            return machine->stack + machine->height + 1;
    parser_refuse(machine->parser, "damaged: the pickle lacks a mark");
}

static void memo_put(struct machine *machine, uint64_t index)
{
    machine->memo = parser_grow(machine->parser, machine->memo, &machine->memo_capacity,
                                MAX(index + 1, 8), sizeof(struct value *));
    machine->memo_count += !machine->memo[index];
    machine->memo[index] = top(machine);
}

static struct value *memo_get(struct machine *machine, uint64_t index)
{
    if (index >= machine->memo_capacity || !machine->memo[index])
        parser_refuse(machine->parser, "damaged: the pickle refers to an object that it lacks");
    return machine->memo[index];
}

static struct value *read_long(struct machine *machine, size_t width)
{
    uint64_t size = take_number(machine, width);

    return value_signed(machine->parser, take(machine, size), size);
}

static struct value *read_float(struct machine *machine)
{
    uint64_t bits = __builtin_bswap64(take_number(machine, sizeof bits));
    struct value *value = value_new(machine->parser, TREE_FLOAT);

    memcpy(&value->real, &bits, sizeof bits);
    return value;
}

static struct value *read_str(struct machine *machine, size_t width)
{
    uint64_t size = take_number(machine, width);

    return value_str(machine->parser, take(machine, size), size);
}

static struct value *read_python2_str(struct machine *machine, size_t width)
{
    uint64_t size = take_number(machine, width);

    return value_latin1(machine->parser, take(machine, size), size);
}

static struct value *read_bytes(struct machine *machine, unsigned kind, size_t width)
{
    uint64_t size = take_number(machine, width);

    return value_blob(machine->parser, kind,
                      (struct blob){.bytes = skip(machine, size), .size = size});
}

static struct value *read_global(struct machine *machine)
{
    const char *module = take_name(machine);

    return global_find(machine->parser, module, take_name(machine));
}

static struct value *pop_global(struct machine *machine)
{
    struct value **names = pop_many(machine, 2);
    const char *module = value_text(machine->parser, names[0], "the name of a module");

    return global_find(machine->parser, module,
                       value_text(machine->parser, names[1], "the name of a global"));
}

static struct value *pop_marked(struct machine *machine, unsigned kind)
{
    uint32_t count;
    struct value **items = pop_to_mark(machine, &count);

    return value_of(machine->parser, kind, items, count);
}

/* Like evaluate(), for the opcodes that protocol 2 replaced. */
static struct value *evaluate_old(struct machine *machine, uint8_t opcode)
{
    struct parser *parser = machine->parser;

    switch (opcode) {
    case OP_INT:
    case OP_LONG:
        return pickle_text_int(parser, take_line(machine));
    case OP_FLOAT:
        return pickle_text_float(parser, take_line(machine));
    case OP_STRING:
        return pickle_text_python2_str(parser, take_line(machine));
    case OP_UNICODE:
        return pickle_text_unicode(parser, take_line(machine));
    case OP_GET:
        return memo_get(machine, take_index(machine));
    case OP_LIST:
        return pop_marked(machine, TREE_LIST);
    case OP_DICT: {
        struct value *dict = pop_marked(machine, TREE_DICT);

        if (dict->count % 2)
            parser_refuse(parser, "damaged: a dict in the pickle has a key without a value");
        return dict;
    }
    default:
        return NULL;
    }
}

/* Like evaluate(), for the opcodes whose results only code could make. */
static struct value *evaluate_hidden(struct machine *machine, uint8_t opcode)
{
    uint32_t count;

    switch (opcode) {
    case OP_INST:
        read_global(machine); /* so that the refusal names it */
        pop_to_mark(machine, &count);
        break;
    case OP_OBJ:
        pop_to_mark(machine, &count);
        break;
    case OP_NEWOBJ:
    case OP_NEWOBJ_EX:
        pop_many(machine, opcode == OP_NEWOBJ ? 2 : 3);
        break;
    case OP_EXT1:
    case OP_EXT2:
    case OP_EXT4:
        skip(machine, 1U << (opcode - OP_EXT1));
        break;
    case OP_PERSID:
        take_name(machine);
        break;
    default:
        return NULL;
    }
    return value_hidden(machine->parser, "the pickle has an object that only code can make");
}

/* Returns what an opcode pushes, or NULL if it is not one that pushes a value. */
static struct value *evaluate(struct machine *machine, uint8_t opcode)
{
    struct parser *parser = machine->parser;

    switch (opcode) {
    case OP_NONE:
        return value_none(parser);
    case OP_NEWTRUE:
    case OP_NEWFALSE:
        return value_bool(parser, opcode == OP_NEWTRUE);
    case OP_BININT1:
        return value_int(parser, (int64_t)take_number(machine, 1));
    case OP_BININT2:
        return value_int(parser, (int64_t)take_number(machine, 2));
    case OP_BININT:
        return value_int(parser, (int32_t)take_number(machine, 4));
    case OP_LONG1:
        return read_long(machine, 1);
    case OP_LONG4:
        return read_long(machine, 4);
    case OP_BINFLOAT:
        return read_float(machine);
    case OP_SHORT_BINUNICODE:
        return read_str(machine, 1);
    case OP_BINUNICODE:
        return read_str(machine, 4);
    case OP_BINUNICODE8:
        return read_str(machine, 8);
    case OP_SHORT_BINSTRING:
        return read_python2_str(machine, 1);
    case OP_BINSTRING:
        return read_python2_str(machine, 4);
    case OP_SHORT_BINBYTES:
        return read_bytes(machine, TREE_BYTES, 1);
    case OP_BINBYTES:
        return read_bytes(machine, TREE_BYTES, 4);
    case OP_BINBYTES8:
        return read_bytes(machine, TREE_BYTES, 8);
    case OP_BYTEARRAY8:
        return read_bytes(machine, TREE_BYTEARRAY, 8);
    case OP_EMPTY_LIST:
        return value_new(parser, TREE_LIST);
    case OP_EMPTY_DICT:
        return value_new(parser, TREE_DICT);
    case OP_EMPTY_SET:
        return value_new(parser, TREE_SET);
    case OP_EMPTY_TUPLE:
        return value_new(parser, TREE_TUPLE);
    case OP_TUPLE1:
    case OP_TUPLE2:
    case OP_TUPLE3: {
        uint32_t count = opcode - OP_TUPLE1 + 1U;

        return value_of(parser, TREE_TUPLE, pop_many(machine, count), count);
    }
    case OP_TUPLE:
        return pop_marked(machine, TREE_TUPLE);
    case OP_FROZENSET:
        return pop_marked(machine, TREE_FROZENSET);
    case OP_DUP:
        return top(machine);
    case OP_BINGET:
        return memo_get(machine, take_number(machine, 1));
    case OP_LONG_BINGET:
        return memo_get(machine, take_number(machine, 4));
    case OP_GLOBAL:
        return read_global(machine);
    case OP_STACK_GLOBAL:
        return pop_global(machine);
    case OP_REDUCE: {
        struct value **call = pop_many(machine, 2);

        return global_call(parser, call[0], call[1]);
    }
    case OP_BINPERSID:
        return torch_storage(parser, machine->stream->storages, pop(machine));
    default:
        return NULL;
    }
}

/* Moves the top `count` values, or with 0 those above the mark, into the value below them. */
static void add_items(struct machine *machine, unsigned kind, uint32_t count)
{
    struct value **items = count ? pop_many(machine, count) : pop_to_mark(machine, &count);
    struct value *target = top(machine);

    if (target->kind == VALUE_HIDDEN) {
        if (kind != TREE_DICT)
            return;
        *target = (struct value){.kind = TREE_DICT, .flags = VALUE_DICT_SUBCLASS};
    }

    bool fits = kind == TREE_DICT
                    ? value_is_dict(target) && count % 2 == 0 && target->count % 2 == 0
                    : target->kind == kind;

    if (!fits)
        parser_refuse(machine->parser, "damaged: the pickle adds items to what cannot hold them");
    value_extend(machine->parser, target, items, count);
}

static void execute(struct machine *machine, uint8_t opcode)
{
    struct parser *parser = machine->parser;
    uint32_t count;

    switch (opcode) {
    case OP_PROTO: {
        uint8_t protocol = *take(machine, 1);

        if (protocol > PICKLE_NEWEST_PROTOCOL)
            parser_refuse(parser, "pickle protocol %d is not supported", protocol);
        if (protocol != TORCH_PROTOCOL)
            parser->tree_flags |= TREE_NEEDS_TRUST;
        return;
    }
    case OP_FRAME:
        check_left(machine, take_number(machine, 8));
        return;
    case OP_MARK:
        push(machine, NULL);
        return;
    case OP_POP:
        pop(machine);
        return;
    case OP_POP_MARK:
        pop_to_mark(machine, &count);
        return;
    case OP_MEMOIZE:
        memo_put(machine, machine->memo_count);
        return;
    case OP_PUT:
        memo_put(machine, take_index(machine));
        return;
    case OP_BINPUT:
        memo_put(machine, take_number(machine, 1));
        return;
    case OP_LONG_BINPUT:
        memo_put(machine, take_number(machine, 4));
        return;
    case OP_APPEND:
    case OP_APPENDS:
        add_items(machine, TREE_LIST, opcode == OP_APPEND ? 1 : 0);
        return;
    case OP_SETITEM:
    case OP_SETITEMS:
        add_items(machine, TREE_DICT, opcode == OP_SETITEM ? 2 : 0);
        return;
    case OP_ADDITEMS:
        add_items(machine, TREE_SET, 0);
        return;
    case OP_BUILD: {
        struct value *state = pop(machine);

        global_set_state(parser, top(machine), state);
        return;
    }
    case OP_NEXT_BUFFER:
        parser_refuse(parser,
                      "the pickle's buffers were saved out of band, and are not in the file");
    default:
        parser_refuse(parser, "damaged: the pickle has the opcode 0x%02x", opcode);
    }
}

/* True for the opcodes that we accept and PyTorch's weights-only unpickler does not. */
static bool needs_trust(uint8_t opcode)
{
    switch (opcode) {
    case OP_BINSTRING:
    case OP_DICT:
    case OP_FLOAT:
    case OP_GET:
    case OP_INT:
    case OP_LIST:
    case OP_LONG:
    case OP_PUT:
    case OP_STRING:
    case OP_UNICODE:
        return true;
    default:
        return opcode >= OP_LONG4 || (opcode >= OP_POP && opcode <= OP_SHORT_BINBYTES);
    }
}

struct value *pickle_read(struct parser *parser, struct pickle_stream *stream)
{
    struct machine machine = {.parser = parser, .stream = stream, .ready = stream->at};

    for (;; machine.opcodes++) {
        uint8_t opcode = *take(&machine, 1);

        if (opcode == OP_STOP)
            return pop(&machine);
        if (needs_trust(opcode))
            parser->tree_flags |= TREE_NEEDS_TRUST;
        parser_charge_steps(parser, 1);

        struct value *value = evaluate(&machine, opcode);
        if (!value)
            value = evaluate_old(&machine, opcode);
        if (!value)
            value = evaluate_hidden(&machine, opcode);
        if (value)
            push(&machine, value);
        else
            execute(&machine, opcode);
    }
}
