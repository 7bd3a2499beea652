/* A list that owns its strings: operands, paths, or the values of a repeated option. */
#pragma once

#include <stddef.h>

/* Empty when zeroed. */
struct string_list {
    char **items;
    size_t count;
};

/* Takes over `string`, which came from malloc(). */
void string_list_add(struct string_list *list, char *string);

/* Adds a path in absolute, normal form, without asking any file system whether it exists. */
void string_list_add_path(struct string_list *list, const char *path);

/* Sorts the paths, and removes duplicates and each path that is under another one. */
void string_list_drop_nested(struct string_list *paths);

void string_list_clear(struct string_list *list);
