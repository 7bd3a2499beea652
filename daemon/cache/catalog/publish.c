#include "daemon/cache/catalog/publish.h"

#include "daemon/cache/catalog/grant.h"

void publish_name(const struct name *name)
{
    struct principal *principal = name->folder->principal;
    const struct file *file = name->file;
    bool is_published =
        file->segment && name_is_trusted(name) && grant_allows(file->segment, principal);

    index_set(&principal->index, name->path, is_published ? cache_segment_locate(file) : 0);
}

void publish_file(const struct file *file)
{
    list_for_each (name, &file->names, struct name, in_file)
        publish_name(name);
}

void publish_segment(const struct cache_segment *segment)
{
    list_for_each (file, &segment->files, struct file, in_segment)
        publish_file(file);
}
