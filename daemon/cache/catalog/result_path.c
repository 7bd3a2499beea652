#include "daemon/cache/catalog/result_path.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"

#define FIELD "%016" PRIx64

enum {
    FIELD_DIGITS = 16,
    FIELD_COUNT = 6,
};

char *result_path_format(const char *source_path, const char *tag, const struct file *source)
{
    const struct file_version *version = &source->at.version;

    return alloc_printf("%s" RESULT_SEPARATOR "%s/" FIELD FIELD FIELD FIELD FIELD FIELD,
                        source_path, tag, version->id.volume, version->id.inode, version->size,
                        (uint64_t)version->mtime_ns, (uint64_t)version->ctime_ns,
                        source->fingerprint);
}

static uint64_t read_field(const char *fields, size_t position)
{
    char digits[FIELD_DIGITS + 1] = {0};

    return strtoull(memcpy(digits, fields + position * FIELD_DIGITS, FIELD_DIGITS), NULL, 16);
}

char *result_path_source(const char *path)
{
    return alloc_check(strndup(path, result_name_path_length(path)));
}

bool result_path_parse(const char *path, struct result_path *parsed)
{
    const char *tag = result_name_tag(path);
    const char *slash = tag ? strrchr(tag, '/') : NULL;
    size_t source_length = result_name_path_length(path);

    if (!slash || slash - tag > RESULT_MAX_TAG || source_length >= PATH_MAX ||
        strlen(slash + 1) != (size_t)FIELD_COUNT * FIELD_DIGITS)
        return false;

    const char *fields = slash + 1;
    snprintf(parsed->source, sizeof parsed->source, "%.*s", (int)source_length, path);
    snprintf(parsed->tag, sizeof parsed->tag, "%.*s", (int)(slash - tag), tag);
    parsed->version = (struct file_version){
        .id = {read_field(fields, 0), read_field(fields, 1)},
        .size = read_field(fields, 2),
        .mtime_ns = (int64_t)read_field(fields, 3),
        .ctime_ns = (int64_t)read_field(fields, 4),
    };
    parsed->fingerprint = read_field(fields, 5);
    return result_tag_is_valid(parsed->tag);
}
