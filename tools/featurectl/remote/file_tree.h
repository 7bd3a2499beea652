/* Visits the files under a path in order of name. It asks the daemon to list each directory. */
#pragma once

#include <featurecache.h>
#include <jansson.h>

struct file_tree {
    void (*visit)(void *context, const char *path, const struct fc_entry *entry);
    void *context;
    bool skips_hidden;
    json_t *result; /* collects and prints the paths that cannot be listed; NULL ignores them */
};

/* `root` is an absolute directory or file. Links to directories beneath it are not followed. */
void file_tree_visit(const struct file_tree *tree, const char *root);
