#include "tests/c/table_audit.h"

#include <assert.h>
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/tree.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(bytes, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(bytes, size) ((void)0)
#endif

enum {
    FIRST_PIECE = 512,
    MAX_ROUNDS = 64,
};

static const void *inside(const struct table *table, uint64_t offset, uint64_t size,
                          size_t alignment)
{
    assert(offset >= sizeof *table && offset % alignment == 0);
    assert(offset <= table->size && size <= table->size - offset);
    return table_at(table, offset);
}

static const char *string_at(const struct table *table, uint64_t offset)
{
    const char *text = inside(table, offset, 1, 1);

    assert(memchr(text, 0, table->size - offset));
    return text;
}

static void audit_array(const struct table *table, uint64_t file_size,
                        const struct table_array *array, bool dense)
{
    const struct table_dimension *dimensions =
        inside(table, array->dimensions, array->ndim * sizeof *dimensions, 8);
    unsigned __int128 span = array->item_size;
    uint64_t size = array->item_size;

    assert(array->ndim <= TABLE_MAX_DIMENSIONS && array->place <= TABLE_IN_TABLE);
    assert(*string_at(table, array->dtype));
    for (size_t i = 0; i < array->ndim; i++) {
        assert(dimensions[i].length >= 0 && dimensions[i].stride >= 0);
        size *= (uint64_t)dimensions[i].length;
        span += (unsigned __int128)MAX(dimensions[i].length - 1, 0) * dimensions[i].stride;
    }
    if (!size)
        span = 0;
    assert(!dense || span == size);
    assert(array->offset + span <= (array->place == TABLE_IN_FILE ? file_size : table->size));
}

static void audit_tree(const struct table *table, uint64_t file_size)
{
    const struct tree *tree = inside(table, table->tree, sizeof *tree, 8);
    const struct tree_node *nodes = inside(table, tree->nodes, tree->node_count * sizeof *nodes, 8);
    const struct tree_layout *layouts =
        inside(table, tree->layouts, tree->layout_count * sizeof *layouts, 8);

    assert(tree->node_count);
    for (uint32_t i = 0; i < tree->node_count; i++) {
        const struct tree_node *node = &nodes[i];

        assert(node->kind < TREE_KIND_COUNT);
        if (node->kind >= TREE_LIST) {
            const uint32_t *children =
                inside(table, node->offset, node->count * sizeof *children, 4);

            assert(node->kind != TREE_DICT || node->count % 2 == 0);
            for (uint32_t child = 0; child < node->count; child++)
                assert(children[child] < i);
        } else if (node->kind >= TREE_ARRAY) {
            assert(node->count < tree->layout_count);

            const struct tree_layout *layout = &layouts[node->count];
            struct table_array array = {
                .dtype = layout->dtype,
                .dimensions = layout->dimensions,
                .offset = node->offset,
                .item_size = layout->item_size,
                .ndim = (uint16_t)layout->ndim,
                .place = node->place,
            };
            audit_array(table, file_size, &array, true);
        } else if (node->kind >= TREE_STR) {
            assert(node->offset + node->count <=
                   (node->place == TABLE_IN_FILE ? file_size : table->size));
        }
    }
}

static void audit_stacking(const struct table *table, const struct table_array *array,
                           uint64_t offset)
{
    const struct table_stacking *stacking = inside(table, offset, sizeof *stacking, 4);

    assert(stacking->count <= array->ndim && array->place == TABLE_IN_TABLE);
    inside(table, offset, (1 + stacking->count) * sizeof(uint32_t), 4);
    for (uint32_t i = 0; i < stacking->count; i++)
        assert(stacking->key_sizes[i] <= strlen(string_at(table, array->key)) + 1);
}

static void audit_table(const struct table *table, uint64_t file_size)
{
    struct table_trailer trailer = table_trailer(table);
    uint32_t count = trailer.array_count;
    const struct table_array *arrays = inside(table, trailer.arrays, count * sizeof *arrays, 8);
    const uint64_t *stackings =
        trailer.stackings ? inside(table, trailer.stackings, count * sizeof *stackings, 8) : NULL;

    assert(trailer.version == (table->refusal || table->tree ? TABLE_VERSION : 1));
    assert(!table->refusal || (*string_at(table, table->refusal) && !table->tree));
    assert(table->array_count == count || (table->array_count == 1 && count > 1));
    inside(table, table->arrays, table->array_count * sizeof *arrays, 8);
    inside(table, table->sorted, table->array_count * sizeof(uint32_t), 4);
    inside(table, trailer.sorted, count * sizeof(uint32_t), 4);
    for (uint32_t i = 0; i < count; i++) {
        assert(table_find(table, string_at(table, arrays[i].key)) == &arrays[i]);
        audit_array(table, file_size, &arrays[i], false);
        if (stackings && stackings[i])
            audit_stacking(table, &arrays[i], stackings[i]);
    }
    if (table->tree)
        audit_tree(table, file_size);
}

static size_t list_ranges(const bool *present, size_t size, struct format_range *ranges)
{
    size_t count = 0;

    for (size_t i = 0; i < size; i++) {
        if (present[i] && (i == 0 || !present[i - 1]))
            ranges[count++] = (struct format_range){.offset = i};
        if (present[i])
            ranges[count - 1].length++;
    }
    return count;
}

/*
 * The bytes that the parser did not ask for are filled with wrong values. Under AddressSanitizer,
 * reading them is an error.
 */
static struct table_audit parse_in_pieces(const struct format_input *whole)
{
    size_t size = whole->size;
    uint8_t *bytes = malloc(size + 1);
    bool *present = calloc(size + 1, sizeof *present);
    struct format_range *ranges = calloc(size / 2 + 1, sizeof *ranges);
    struct format_input input = {bytes, size, ranges, 0, NULL};
    struct format_result result = {.missing = malloc(sizeof *ranges), .missing_count = 1};
    struct table_audit audit = {0};

    assert(bytes && present && ranges && result.missing);
    memset(bytes, 0xa5, size);
    ASAN_POISON_MEMORY_REGION(bytes, size);
    result.missing[0] = (struct format_range){0, MIN(size, FIRST_PIECE)};

    for (; !result.table; audit.rounds++) {
        assert(audit.rounds < MAX_ROUNDS && result.missing_count);
        for (size_t i = 0; i < result.missing_count; i++) {
            struct format_range range = result.missing[i];

            assert(range.offset <= size && range.length <= size - range.offset);
            ASAN_UNPOISON_MEMORY_REGION(bytes + range.offset, range.length);
            memcpy(bytes + range.offset, whole->bytes + range.offset, range.length);
            memset(present + range.offset, true, range.length);
            audit.fetched += range.length;
        }
        free(result.missing);
        input.present_count = list_ranges(present, size, ranges);

        int status = format_parse(&input, &result);
        assert(status == 0 || status == -EAGAIN);
    }
    audit.table = result.table;
    free(bytes);
    free(present);
    free(ranges);
    return audit;
}

static uint64_t heap_limit;

static bool may_use(const struct format_input *input, uint64_t bytes)
{
    return bytes <= heap_limit;
}

struct table_audit table_audit(const void *bytes, size_t size, uint64_t max_heap)
{
    heap_limit = max_heap;

    struct format_input input = {bytes, size, &(struct format_range){0, size}, 1, may_use};
    struct format_result result;
    int status = format_parse(&input, &result);

    if (status == -ENOMEM)
        return (struct table_audit){0};
    assert(status == 0);
    audit_table(result.table, size);

    struct table_audit audit = parse_in_pieces(&input);
    if (!result.table->refusal ||
        !strstr(string_at(result.table, result.table->refusal), "fails its checksum")) {
        assert(audit.table->size == result.table->size);
        assert(memcmp(audit.table, result.table, result.table->size) == 0);
    }
    audit_table(audit.table, size);
    free(result.table);
    return audit;
}
