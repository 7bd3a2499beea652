/* A list of strings that owns them: operands, paths, the values of a repeated option. */
#pragma once

#include <stddef.h>

/* Empty when zeroed. */
struct words {
    char **items;
    size_t count;
};

/* Takes over `word`, which came from malloc(). */
void words_add(struct words *words, char *word);

/* Adds a path in absolute, normal form, without asking any file system whether it exists. */
void words_add_path(struct words *words, const char *path);

/* Sorts paths, and keeps only those that are not, or are not beneath, another. */
void words_drop_nested(struct words *paths);

void words_clear(struct words *words);
