#include "daemon/format/keys.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/format/column.h"
#include "daemon/format/hash_table.h"

enum role {
    ROLE_NONE, /* it has no effect on whether its list is stacked */
    ROLE_LEAF,
    ROLE_DICT,
    ROLE_LIST,
    ROLE_TUPLE, /* a record, whose items are never stacked */
};

/* A value, reduced to what matters for naming its arrays. */
struct view {
    enum role role;
    struct value *value;
    struct value **items;
    uint32_t count;
};

struct visitor {
    struct parser *parser;
    char *key; /* each part follows a separator */
    uint32_t key_size;
    uint32_t key_capacity;
    uint32_t list_key_sizes[TABLE_MAX_DIMENSIONS]; /* `key_size` at each list that is stacked */
};

struct part {
    const char *text; /* NULL if a dict's key cannot be a part */
    size_t size;
    char buffer[256];
};

static struct view view_of(struct value *value)
{
    /* np.save() wraps a dict in an array of no dimensions. */
    while (value->kind == TREE_OBJECT_ARRAY && value->items[0]->count == 0)
        value = value->items[2];

    if (value->rank < 0)
        return (struct view){.role = ROLE_NONE, .value = value};
    if (column_is_leaf(value))
        return (struct view){.role = ROLE_LEAF, .value = value};
    if (value_is_dict(value))
        return (struct view){ROLE_DICT, value, value->items, value->count & ~1U};
    if (value->kind == TREE_OBJECT_ARRAY)
        return (struct view){value->items[0]->count == 1 ? ROLE_LIST : ROLE_NONE, value,
                             value->items + 2, value->count - 2};

    /* A tuple of numbers, such as a shape or a box, is a vector. */
    bool vector = value->kind == TREE_LIST || value->rank == 1;
    for (uint32_t i = 0; value->kind != TREE_LIST && vector && i < value->count; i++)
        vector = column_is_number(value->items[i]);
    return (struct view){vector ? ROLE_LIST : ROLE_TUPLE, value, value->items, value->count};
}

static void name_number(struct part *part, int64_t number)
{
    part->text = part->buffer;
    part->size = (size_t)snprintf(part->buffer, sizeof part->buffer, "%" PRId64, number);
}

/* np.unique() and the like give dicts whose keys are NumPy's integers, or its ASCII strings. */
static void name_scalar(struct parser *parser, struct part *part, const struct array *scalar)
{
    const char *type = scalar->dtype->text;
    size_t size = scalar->span;
    int64_t integer;

    if (array_read_integer(parser, scalar, &integer))
        name_number(part, integer);
    if (!size || type[0] == '>' || type[1] != 'U' || size > 4 * sizeof part->buffer)
        return;

    const uint8_t *bytes = blob_read(parser, scalar->blob, 0, size, "a key");
    for (part->size = 0; part->size < size / 4; part->size++) {
        if (little_endian(bytes + 4 * part->size, 4) >= 0x80)
            return;
        part->buffer[part->size] = (char)bytes[4 * part->size];
    }
    part->text = part->buffer;
}

static void name_key(struct parser *parser, struct part *part, const struct value *key)
{
    part->text = NULL;
    part->size = 0;
    if (key->kind == TREE_INT) {
        name_number(part, key->integer);
    } else if (key->kind == TREE_SCALAR) {
        name_scalar(parser, part, key->array);
    } else if (key->kind == TREE_STR) {
        part->text = (const char *)key->blob.bytes;
        part->size = key->blob.size;
    }

    parser_charge_steps(parser, part->size / 8);
    for (size_t i = 0; part->text && i < part->size; i++) {
        const uint8_t *at = (const uint8_t *)part->text + i;
        bool surrogate = at[0] == 0xed && at[1] >= 0xa0;

        if (!*at || *at == TABLE_KEY_SEPARATOR || surrogate)
            part->text = NULL;
    }
}

/* Returns what `dict` has under the key that `model` has at `position`, or NULL. */
static struct value *member(struct parser *parser, const struct view *dict,
                            const struct view *model, uint32_t position)
{
    struct part wanted;
    struct part part;

    /* The frames of a clip usually share their key objects, and have them in the same order. */
    if (dict->items[position] == model->items[position])
        return dict->items[position + 1];
    name_key(parser, &wanted, model->items[position]);
    name_key(parser, &part, dict->items[position]);
    if (!wanted.text ||
        (part.text && part.size == wanted.size && memcmp(part.text, wanted.text, part.size) == 0))
        return dict->items[position + 1];

    struct hash_table *members = dict->value->members;
    if (!members) {
        members = dict->value->members = parser_alloc(parser, sizeof *members);
        for (uint32_t i = 0; i < dict->count; i += 2) {
            name_key(parser, &part, dict->items[i]);
            if (part.text)
                hash_table_entry(parser, members, part.text, part.size)->pointer =
                    dict->items[i + 1];
        }
    }
    return hash_table_find(members, wanted.text, wanted.size);
}

static bool same_outline(struct parser *parser, const struct view *a, const struct view *b)
{
    if (a->role != b->role)
        return false;
    if (a->role == ROLE_LEAF)
        return column_accepts(a->value, b->value);
    parser_charge_steps(parser, a->count);
    return a->role == ROLE_NONE || a->count == b->count;
}

static bool alike(struct parser *parser, const struct view *model, struct value *value)
{
    struct view other = view_of(value);

    parser_charge_steps(parser, 1 + other.count);
    if (!same_outline(parser, model, &other))
        return false;
    if (model->role == ROLE_NONE)
        return true;

    bool dict = model->role == ROLE_DICT;
    for (uint32_t i = 0; i < model->count; i += 1 + dict) {
        struct view item = view_of(model->items[i + dict]);
        struct value *counterpart = dict ? member(parser, &other, model, i) : other.items[i];

        if (!counterpart || !alike(parser, &item, counterpart))
            return false;
    }
    return true;
}

static bool can_stack(struct parser *parser, const struct view *list, const struct column *column)
{
    if (list->role != ROLE_LIST)
        return false;

    struct view first = view_of(list->items[0]);
    if (first.role == ROLE_NONE ||
        column->shape.ndim + (uint32_t)list->value->rank > TABLE_MAX_DIMENSIONS)
        return false;
    for (uint32_t i = 1; i < list->count; i++)
        if (!alike(parser, &first, list->items[i]))
            return false;
    return true;
}

static void visit(struct visitor *visitor, const struct column *column);

static void visit_stacked(struct visitor *visitor, const struct column *column,
                          const struct view *views)
{
    struct column items = {.shape = column->shape};

    shape_append(visitor->parser, &items.shape, views->count);
    visitor->list_key_sizes[column->shape.ndim] = visitor->key_size;
    items.values =
        parser_alloc(visitor->parser, column->count * views->count * sizeof(struct value *));
    for (size_t i = 0; i < column->count; i++)
        for (uint32_t position = 0; position < views->count; position++)
            items.values[items.count++] = views[i].items[position];
    visit(visitor, &items);
}

static void visit_parts(struct visitor *visitor, const struct column *column,
                        const struct view *views)
{
    struct parser *parser = visitor->parser;
    struct column items = *column;
    bool dict = views->role == ROLE_DICT;
    uint32_t key_size = visitor->key_size;

    items.values = parser_alloc(parser, column->count * sizeof(struct value *));
    for (uint32_t position = 0; position < views->count; position += 1 + dict) {
        struct part part;

        if (views->items[position + dict]->rank < 0)
            continue;
        if (dict)
            name_key(parser, &part, views->items[position]);
        else
            name_number(&part, position);
        if (!part.text)
            continue;

        visitor->key =
            parser_grow(parser, visitor->key, &visitor->key_capacity, key_size + 1 + part.size, 1);
        visitor->key[key_size] = TABLE_KEY_SEPARATOR;
        memcpy(visitor->key + key_size + 1, part.text, part.size);
        visitor->key_size = key_size + 1 + (uint32_t)part.size;

        for (size_t i = 0; i < column->count; i++)
            items.values[i] =
                dict ? member(parser, &views[i], views, position) : views[i].items[position];
        visit(visitor, &items);
    }
    visitor->key_size = key_size;
}

static void publish(struct visitor *visitor, const struct column *column, uint32_t list_count,
                    bool since_version_2)
{
    struct builder_key key = {
        .text = visitor->key_size ? visitor->key + 1 : "",
        .size = visitor->key_size ? visitor->key_size - 1 : 0,
        .list_key_sizes = visitor->list_key_sizes,
        .list_count = list_count,
        .since_version_2 = since_version_2,
    };

    array_publish(visitor->parser, column_stack(visitor->parser, column), &key);
}

/* For the object arrays that are not stacked as lists: of several dimensions, or of mixed types. */
static void visit_numbers(struct visitor *visitor, const struct column *column)
{
    struct column numbers;

    if (column_of_numbers(visitor->parser, column, &numbers))
        publish(visitor, &numbers, column->shape.ndim, true);
}

static void visit(struct visitor *visitor, const struct column *column)
{
    struct parser *parser = visitor->parser;
    struct view first = view_of(column->values[0]);
    bool leaf = first.role == ROLE_LEAF;

    if (first.value->rank < 0)
        return;

    struct view *views = leaf ? NULL : parser_alloc(parser, column->count * sizeof *views);
    parser_charge_steps(parser, column->count);
    for (size_t i = 0; i < column->count; i++) {
        struct view view = column->values[i] ? view_of(column->values[i]) : (struct view){0};

        /* Items that match the first item also match each other, unless a dict repeats a key. */
        if (!view.value || !same_outline(parser, &first, &view))
            parser_refuse(parser, "a dict in a list has two keys of one name");
        column->values[i] = view.value;
        if (views)
            views[i] = view;
    }

    if (leaf) {
        publish(visitor, column, column->shape.ndim, false);
    } else if (can_stack(parser, &first, column)) {
        visit_stacked(visitor, column, views);
    } else {
        visit_numbers(visitor, column);
        if (first.role != ROLE_NONE)
            visit_parts(visitor, column, views);
    }
}

void keys_publish(struct parser *parser, struct value *root)
{
    visit(&(struct visitor){.parser = parser}, &(struct column){.values = &root, .count = 1});
}
