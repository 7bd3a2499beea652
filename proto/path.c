#include "proto/path.h"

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

size_t path_parent_length(const char *path)
{
    size_t length = (size_t)(strrchr(path, '/') - path);

    return length ? length : 1;
}

uint32_t path_shard(const char *path, uint32_t count)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;

    return (uint32_t)(XXH3_64bits(name, strcspn(name, ".")) % count);
}
