#include "daemon/format/global.h"

#include <string.h>

#include "daemon/format/dtype.h"
#include "daemon/format/numpy.h"
#include "daemon/format/torch.h"

/* The items for a container's constructor: those of its one list or tuple argument, or none. */
static struct value *initial_items(struct parser *parser, struct value *arguments)
{
    struct value **list = value_unpack(parser, arguments, 0, 1, "a container");

    if (!arguments->count)
        return arguments;
    return list[0]->kind == TREE_TUPLE ? list[0]
                                       : value_expect(parser, list[0], TREE_LIST, "a container");
}

static struct value *make_set(struct parser *parser, struct value *arguments)
{
    struct value *list = initial_items(parser, arguments);

    return value_of(parser, TREE_SET, list->items, list->count);
}

static struct value *make_frozenset(struct parser *parser, struct value *arguments)
{
    struct value *set = make_set(parser, arguments);

    set->kind = TREE_FROZENSET;
    return set;
}

static struct value *make_ordered_dict(struct parser *parser, struct value *arguments)
{
    struct value *pairs = initial_items(parser, arguments);
    struct value *dict = value_new(parser, TREE_ORDERED_DICT);

    for (uint32_t i = 0; i < pairs->count; i++) {
        struct value *pair = pairs->items[i];

        if ((pair->kind != TREE_LIST && pair->kind != TREE_TUPLE) || pair->count != 2)
            parser_refuse(parser, "damaged: an OrderedDict is not made of pairs");
        value_extend(parser, dict, pair->items, 2);
    }
    return dict;
}

static struct value *make_complex(struct parser *parser, struct value *arguments)
{
    struct value **parts = value_unpack(parser, arguments, 2, 2, "a complex number");

    value_expect(parser, parts[0], TREE_FLOAT, "a complex number");
    value_expect(parser, parts[1], TREE_FLOAT, "a complex number");
    return value_of(parser, TREE_COMPLEX, parts, 2);
}

static struct value *make_bytes(struct parser *parser, struct value *arguments)
{
    struct value **source = value_unpack(parser, arguments, 0, 1, "a bytes object");

    if (!arguments->count)
        return value_blob(parser, TREE_BYTES, (struct blob){.bytes = parser->input->bytes});
    return value_blob(parser, TREE_BYTES,
                      value_expect(parser, source[0], TREE_BYTES, "a bytes object")->blob);
}

/*
 * Before protocol 3 there is no opcode for bytes. They are stored as a string, and a call that
 * encodes that string.
 */
static struct value *encode_latin1(struct parser *parser, struct value *arguments)
{
    struct value **parts = value_unpack(parser, arguments, 2, 2, "a call to _codecs.encode");

    if (!value_is(parts[1], "latin1") && !value_is(parts[1], "latin-1"))
        return value_hidden(parser, "the pickle needs another codec than latin1");
    return value_blob(parser, TREE_BYTES, value_encode_latin1(parser, parts[0], "encoded bytes"));
}

static struct value *make_bytearray(struct parser *parser, struct value *arguments)
{
    value_unpack(parser, arguments, 0, 2, "a bytearray");

    struct value *bytes = (arguments->count == 2 ? encode_latin1 : make_bytes)(parser, arguments);
    if (bytes->kind == TREE_BYTES)
        bytes->kind = TREE_BYTEARRAY;
    return bytes;
}

static const struct global allowed[] = {
    {"builtins", "bytearray", make_bytearray, false},
    {"builtins", "bytes", make_bytes, false},
    {"builtins", "complex", make_complex, false},
    {"builtins", "frozenset", make_frozenset, false},
    {"builtins", "set", make_set, false},
    {"_codecs", "encode", encode_latin1, false},
    {"collections", "OrderedDict", make_ordered_dict, true},
    {"numpy", "dtype", numpy_dtype, false},
    {"numpy", "ndarray", NULL, false},
    {"numpy._core.multiarray", "_reconstruct", numpy_reconstruct, false},
    {"numpy._core.multiarray", "scalar", numpy_scalar, false},
    {"numpy._core.numeric", "_frombuffer", numpy_frombuffer, false},
    {"torch", "Size", torch_size, false},
    {"torch", "device", torch_device, false},
    {"torch._utils", "_rebuild_parameter", torch_parameter, true},
    {"torch._utils", "_rebuild_tensor_v2", torch_tensor_v2, true},
    {"torch._utils", "_rebuild_tensor_v3", torch_tensor_v3, true},
    {"torch.storage", "_load_from_bytes", torch_load_from_bytes, false},
};

static const char *current_name(const char *module)
{
    static const char *const renamed[][2] = {
        {"__builtin__", "builtins"},
        {"numpy.core.multiarray", "numpy._core.multiarray"},
        {"numpy.core.numeric", "numpy._core.numeric"},
    };

    for (size_t i = 0; i < sizeof renamed / sizeof *renamed; i++)
        if (strcmp(module, renamed[i][0]) == 0)
            return renamed[i][1];
    return module;
}

struct value *global_find(struct parser *parser, const char *module, const char *name)
{
    for (size_t i = 0; i < sizeof allowed / sizeof *allowed; i++) {
        if (strcmp(allowed[i].name, name) != 0 ||
            strcmp(allowed[i].module, current_name(module)) != 0)
            continue;

        struct value *value = value_new(parser, VALUE_GLOBAL);
        value->global = &allowed[i];
        if (!allowed[i].weights_only)
            parser->tree_flags |= TREE_NEEDS_TRUST;
        return value;
    }

    struct value *type = torch_type(parser, module, name);
    if (type)
        return type;

    /* joblib puts the bytes of its arrays between the opcodes, so we cannot read past this one. */
    if (strcmp(name, "NumpyArrayWrapper") == 0)
        parser_refuse(parser, "it is a joblib file, which is served only as bytes");

    const char *full_name = parser_printf(parser, "%.200s.%.200s", module, name);
    struct value *hidden = value_hidden(
        parser,
        parser->hidden
            ? parser->hidden
            : parser_printf(parser, "the pickle needs %s, which is code, and none is ever run",
                            full_name));
    hidden->name = full_name;
    return hidden;
}

/* Most subclasses of dict get their items after they are made. These calls take them instead. */
static const struct value *items_in_call(const struct value *callable, const struct value *tuple)
{
    if (tuple->kind != TREE_TUPLE)
        return NULL;
    if (tuple->count == 1 && value_is_named(callable, "collections.Counter"))
        return tuple->items[0];

    /* Protocols 0 and 1: the class, its built-in base, and the object as one of that base. */
    if (tuple->count == 3 && (value_is_named(callable, "copy_reg._reconstructor") ||
                              value_is_named(callable, "copyreg._reconstructor")))
        return tuple->items[2];
    return NULL;
}

static struct value *call_hidden(struct parser *parser, struct value *callable,
                                 struct value *arguments)
{
    const struct value *items = items_in_call(callable, arguments);

    if (!items || items->kind != TREE_DICT)
        return value_hidden(parser, parser->hidden);

    struct value *dict = value_of(parser, TREE_DICT, items->items, items->count);
    dict->flags |= VALUE_DICT_SUBCLASS;
    return dict;
}

struct value *global_call(struct parser *parser, struct value *callable, struct value *arguments)
{
    if (callable->kind == VALUE_HIDDEN)
        return call_hidden(parser, callable, arguments);

    const struct global *global = value_expect(parser, callable, VALUE_GLOBAL, "a call")->global;
    if (!global->call)
        return value_hidden(parser, parser_printf(parser, "the pickle calls %s.%s, which is code",
                                                  global->module, global->name));
    if (value_has_hidden_item(parser, arguments) && !numpy_is_plain_subclass(arguments->items[0]))
        return value_hidden(parser, parser->hidden);
    return global->call(parser, arguments);
}

void global_set_state(struct parser *parser, struct value *object, struct value *state)
{
    if (object->kind == VALUE_HIDDEN || object->flags & VALUE_DICT_SUBCLASS)
        return;
    if (object->kind == VALUE_ARRAY_WITHOUT_STATE)
        numpy_set_array_state(parser, object, state);
    else if (object->kind == VALUE_DTYPE_WITHOUT_STATE)
        numpy_set_dtype_state(parser, object, state);
    else if (object->kind == TREE_ORDERED_DICT && object->count % 2 == 0 &&
             state->kind == TREE_DICT)
        value_extend(parser, object, &state, 1); /* a state_dict's _metadata */
    else
        parser_refuse(parser, "damaged: the pickle sets the state of what has none");
}
