#include "daemon/cache/catalog/publish.h"

#include "daemon/cache/catalog/grant.h"
#include "daemon/cache/catalog/result.h"
#include "proto/result_name.h"
#include <limits.h>
#include <stdio.h>

void publish_result(struct name *name, const struct file *file)
{
    struct principal *principal = name->folder->principal;
    char key[PATH_MAX];

    /* No client can ask for a name that is too long for `key`. */
    if (!result_belongs_to(file->result, principal) ||
        snprintf(key, sizeof key, "%s" RESULT_SEPARATOR "%s", name->path, file->result->tag) >=
            PATH_MAX)
        return;

    bool is_published =
        file->segment && name_is_trusted(name) && grant_allows(file->segment, principal);
    if (is_published)
        name->results_published_in = principal->generation;
    index_set(&principal->index, key, is_published ? cache_segment_locate(file) : 0);
}

/* A file may have many results, so they are visited only when the name's trust has changed. */
static void publish_results(struct name *name)
{
    uint32_t generation = name_is_trusted(name) ? name->trusted_in : 0;

    if (name->results_published_in == generation)
        return;
    name->results_published_in = generation;
    list_for_each (result, &name->file->results, struct result, in_source)
        publish_result(name, result->file);
}

void publish_name(struct name *name)
{
    struct principal *principal = name->folder->principal;
    const struct file *file = name->file;
    bool is_published =
        file->segment && name_is_trusted(name) && grant_allows(file->segment, principal);

    index_set(&principal->index, name->path, is_published ? cache_segment_locate(file) : 0);
    publish_results(name);
}

void publish_file(const struct file *file)
{
    if (file->result)
        list_for_each (name, &file->result->source->names, struct name, in_file)
            publish_result(name, file);
    list_for_each (name, &file->names, struct name, in_file)
        publish_name(name);
}

void publish_segment(const struct cache_segment *segment)
{
    list_for_each (file, &segment->files, struct file, in_segment)
        publish_file(file);
}
