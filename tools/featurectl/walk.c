#include "tools/featurectl/walk.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "proto/path.h"
#include "tools/featurectl/output.h"

static void fail(const struct walk *walk, const char *path, int code, const char *cause)
{
    if (walk->result)
        output_fail_file(walk->result, path, code, cause);
}

/* Only its directory's listing says where a file is. */
static void visit_alone(const struct walk *walk, const char *path, const struct fc_error *refusal)
{
    char *parent = alloc_check(strndup(path, path_parent_length(path)));
    struct fc_entry *entries = NULL;
    struct fc_error error;
    size_t count = 0;
    size_t i = 0;

    if (fc_list(parent, FC_NO_START | FC_NO_WAIT, &entries, &count, &error))
        refusal = &error;
    while (i < count && strcmp(entries[i].name, strrchr(path, '/') + 1) != 0)
        i++;
    if (i < count && entries[i].kind == FC_FILE)
        walk->visit(walk->context, path, &entries[i]);
    else
        fail(walk, path, refusal->code, refusal->text);
    free(entries);
    free(parent);
}

/* The longest path that the daemon takes bounds the depth. */
void walk_tree(const struct walk *walk, const char *root)
{
    struct fc_entry *entries = NULL;
    struct fc_error error;
    size_t count = 0;
    int result = fc_list(root, FC_NO_START | FC_NO_WAIT, &entries, &count, &error);

    if (result == -ENOTDIR)
        visit_alone(walk, root, &error);
    else if (result)
        fail(walk, root, result, error.text);

    for (const struct fc_entry *entry = entries; count--; entry++) {
        if (walk->skips_hidden && entry->name[0] == '.')
            continue;

        char *path = alloc_printf("%s/%s", root[1] ? root : "", entry->name);
        if (entry->kind == FC_DIRECTORY)
            walk_tree(walk, path);
        else if (entry->kind == FC_FILE)
            walk->visit(walk->context, path, entry);
        free(path);
    }
    free(entries);
}
