#include "daemon/common/string_list.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"

void string_list_add(struct string_list *list, const char *text)
{
    list->items = alloc_grow(list->items, list->count, sizeof *list->items);
    list->items[list->count++] = alloc_string(text);
}

void string_list_truncate(struct string_list *list, size_t count)
{
    while (list->count > count)
        free(list->items[--list->count]);
}

void string_list_clear(struct string_list *list)
{
    string_list_truncate(list, 0);
    free(list->items);
    list->items = NULL;
}

struct string_list string_list_copy(const struct string_list *list)
{
    struct string_list copy = {0};

    for (size_t i = 0; i < list->count; i++)
        string_list_add(&copy, list->items[i]);
    return copy;
}

bool string_list_equal(const struct string_list *a, const struct string_list *b)
{
    if (a->count != b->count)
        return false;
    for (size_t i = 0; i < a->count; i++)
        if (strcmp(a->items[i], b->items[i]) != 0)
            return false;
    return true;
}

bool string_list_has(const struct string_list *list, const char *text)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], text) == 0)
            return true;
    return false;
}
