/* The files under a path, in order of name, as the daemon lists them: one request a directory. */
#pragma once

#include <featurecache.h>
#include <jansson.h>

struct file_tree {
    void (*visit)(void *context, const char *path, const struct fc_entry *entry);
    void *context;
    bool skips_hidden;
    json_t *result; /* takes what could not be listed, which is also said; NULL ignores it */
};

/* `root` is an absolute directory or file. Links to directories beneath it are not followed. */
void file_tree_visit(const struct file_tree *tree, const char *root);
