#include "proto/path.h"

#include <errno.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

size_t path_normalize(char *path)
{
    char *out = path;

    for (const char *in = path; *in;) {
        bool empty = in[0] == '/' && (in[1] == '/' || !in[1]);
        bool dot = in[0] == '/' && in[1] == '.' && (in[2] == '/' || !in[2]);

        if (empty || dot)
            in += dot ? 2 : 1;
        else
            *out++ = *in++;
    }
    if (out == path)
        *out++ = '/';
    *out = '\0';
    return (size_t)(out - path);
}

struct path_hash path_hash(const char *path, size_t length)
{
    XXH128_hash_t hash = XXH3_128bits(path, length);

    return (struct path_hash){.low = hash.low64 | 1, .high = hash.high64};
}

bool path_is_under(const char *path, const char *top)
{
    size_t length = strlen(top);

    return strncmp(path, top, length) == 0 && (length == 1 || !path[length] || path[length] == '/');
}

size_t path_length_before_dot_dot(const char *path)
{
    const char *at = path;

    while ((at = strstr(at, "/..")) && at[3] && at[3] != '/')
        at += 3;
    if (!at)
        return strlen(path);
    return at == path ? 1 : (size_t)(at - path);
}

size_t path_parent_length(const char *path)
{
    size_t length = (size_t)(strrchr(path, '/') - path);

    return length ? length : 1;
}

static const char *const rule_names[] = {
    [SHARD_BY_PREFIX] = "prefix",
    [SHARD_BY_STEM] = "stem",
    [SHARD_BY_FOLDER] = "folder",
};

int shard_rule_named(const char *name)
{
    for (size_t rule = 0; rule < sizeof rule_names / sizeof *rule_names; rule++)
        if (strcmp(name, rule_names[rule]) == 0)
            return (int)rule;
    return -EINVAL;
}

const char *shard_rule_name(enum shard_rule rule)
{
    return rule_names[rule];
}

/* The start of the component of `path` that ends at `end`. */
static const char *component_before(const char *path, const char *end)
{
    const char *slash = memrchr(path, '/', (size_t)(end - path));

    return slash ? slash + 1 : path;
}

uint32_t path_shard(const char *path, enum shard_rule rule, uint32_t count)
{
    const char *end = path + strlen(path);
    const char *name = component_before(path, end);

    if (rule == SHARD_BY_FOLDER) {
        end = name > path ? name - 1 : path;
        name = component_before(path, end);
    } else {
        const char *dot = rule == SHARD_BY_STEM ? strrchr(name, '.') : strchr(name, '.');

        end = dot ? dot : end;
    }
    return (uint32_t)(XXH3_64bits(name, (size_t)(end - name)) % count);
}
