/* A growing array of strings, which owns them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Empty when zeroed. */
struct string_list {
    char **items;
    size_t count;
};

/* Copies `text`. */
void string_list_add(struct string_list *list, const char *text);

/* Keeps the first `count` strings, and frees the others. */
void string_list_truncate(struct string_list *list, size_t count);
void string_list_clear(struct string_list *list);

struct string_list string_list_copy(const struct string_list *list);
bool string_list_has(const struct string_list *list, const char *text);
bool string_list_equal(const struct string_list *a, const struct string_list *b);

static inline const char *const *string_list_items(const struct string_list *list)
{
    return (const char *const *)list->items;
}
