#include "daemon/format/tree.h"

#include <stdalign.h>
#include <string.h>

#include "daemon/format/array.h"
#include "daemon/format/builder.h"

struct writer {
    struct parser *parser;
    struct tree tree;
    struct tree_node *nodes;
    struct tree_layout *layouts;
    uint32_t node_capacity;
    uint32_t layout_capacity;
    struct hash_table layout_numbers;
    uint64_t loaded_size;
};

/*
 * A client copies the bytes of each node, and a pickle can make many nodes share the same bytes. So
 * the total is limited.
 */
static void count_loaded(struct writer *writer, uint64_t size)
{
    writer->loaded_size += size;
    if (writer->loaded_size > builder_expansion_limit(writer->parser))
        parser_refuse(writer->parser, "loaded, it expands past the limit for a file of its size");
}

static uint32_t layout_of(struct writer *writer, const struct array *array)
{
    struct parser *parser = writer->parser;
    struct tree_layout layout = {.item_size = array->dtype->size, .ndim = array->ndim};

    layout.dtype = builder_string(parser, array->dtype->text);
    layout.dimensions = builder_dimensions(parser, array->dimensions, array->ndim);

    struct hash_entry *entry =
        hash_table_entry(parser, &writer->layout_numbers, &layout, sizeof layout);
    if (!entry->number) {
        entry->number = ++writer->tree.layout_count;
        writer->layouts = parser_grow(parser, writer->layouts, &writer->layout_capacity,
                                      entry->number, sizeof layout);
        writer->layouts[entry->number - 1] = layout;
    }
    return (uint32_t)entry->number - 1;
}

/* Returns the value's number. */
static uint32_t write_node(struct writer *writer, struct value *value)
{
    struct parser *parser = writer->parser;
    struct tree_node node = {.kind = value->kind, .flags = value->flags};

    if (value->node) {
        writer->nodes[value->node - 1].flags |= TREE_SHARED;
        return value->node - 1;
    }

    if (value_has_items(value)) {
        node.count = value->count;
        node.place = TABLE_IN_TABLE;
        node.offset = builder_reserve(parser, value->count * sizeof(uint32_t), alignof(uint32_t));
        for (uint32_t i = 0; i < value->count; i++) {
            uint32_t child = write_node(writer, value->items[i]);

            memcpy(parser->builder->bytes + node.offset + i * sizeof child, &child, sizeof child);
        }
    } else if (value->kind >= TREE_ARRAY) {
        count_loaded(writer, value->array->span);
        node.count = layout_of(writer, value->array);
        node.offset = blob_place(parser, value->array->blob, 1, &node.place) + value->array->offset;
    } else if (value->kind >= TREE_STR) {
        if (value->blob.size > UINT32_MAX)
            parser_refuse(parser, "a string or bytes object is longer than the limit of 4 GiB");
        count_loaded(writer, value->blob.size);
        node.count = (uint32_t)value->blob.size;
        node.offset = blob_place(parser, &value->blob, 1, &node.place);
    } else {
        node.integer = value->integer;
    }

    value->node = ++writer->tree.node_count;
    writer->nodes =
        parser_grow(parser, writer->nodes, &writer->node_capacity, value->node, sizeof node);
    writer->nodes[value->node - 1] = node;
    return value->node - 1;
}

uint64_t tree_write(struct parser *parser, struct value *root)
{
    struct writer writer = {.parser = parser,
                            .tree = {.end = parser->end, .flags = parser->tree_flags}};
    struct tree *tree = &writer.tree;

    if (parser->has_latin1 && !(tree->flags & TREE_INEXACT))
        tree->flags |= TREE_INEXACT | TREE_EXACT_AS_LATIN1;

    writer.nodes = parser_grow(parser, NULL, &writer.node_capacity, 1, sizeof *writer.nodes);
    write_node(&writer, root);
    tree->nodes = builder_append(parser, writer.nodes, tree->node_count * sizeof *writer.nodes,
                                 alignof(struct tree_node));
    tree->layouts =
        builder_append(parser, writer.layouts, tree->layout_count * sizeof *writer.layouts,
                       alignof(struct tree_layout));
    return builder_append(parser, tree, sizeof *tree, alignof(struct tree));
}
