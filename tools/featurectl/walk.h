/* The files under a path, in order of name, as the daemon lists them: one request a directory. */
#pragma once

#include <featurecache.h>
#include <jansson.h>

struct walk {
    void (*visit)(void *context, const char *path, const struct fc_entry *entry);
    void *context;
    bool skips_hidden;
    json_t *result; /* takes what could not be listed, which is also said; NULL ignores it */
};

/* `root` is an absolute directory or file. Links to directories beneath it are not followed. */
void walk_tree(const struct walk *walk, const char *root);
