#include "tools/featurectl/remote/file_tree.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"
#include "proto/path.h"
#include "tools/featurectl/base/output.h"

static void fail(const struct file_tree *tree, const char *path, int code, const char *cause)
{
    if (tree->result)
        output_fail_file(tree->result, path, code, cause);
}

/*
 * Visits a root that is a file. Its parent is listed, because only a listing says whether a file is
 * cached.
 */
static void visit_alone(const struct file_tree *tree, const char *path,
                        const struct fc_error *refusal)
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
        tree->visit(tree->context, path, &entries[i]);
    else
        fail(tree, path, refusal->code, refusal->text);
    free(entries);
    free(parent);
}

/* The depth of the recursion is limited by the longest path that the daemon accepts. */
void file_tree_visit(const struct file_tree *tree, const char *root)
{
    struct fc_entry *entries = NULL;
    struct fc_error error;
    size_t count = 0;
    int result = fc_list(root, FC_NO_START | FC_NO_WAIT, &entries, &count, &error);

    if (result == -ENOTDIR)
        visit_alone(tree, root, &error);
    else if (result)
        fail(tree, root, result, error.text);

    for (const struct fc_entry *entry = entries; count--; entry++) {
        if (tree->skips_hidden && entry->name[0] == '.')
            continue;

        char *path = alloc_printf("%s/%s", root[1] ? root : "", entry->name);
        if (entry->kind == FC_DIRECTORY)
            file_tree_visit(tree, path);
        else if (entry->kind == FC_FILE)
            tree->visit(tree->context, path, entry);
        free(path);
    }
    free(entries);
}
