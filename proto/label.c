#include "proto/label.h"

#include "proto/fd.h"

static const char PREFIX[] = "featurecache-file";
static const char DIGITS[] = "0123456789abcdef";

enum { FIELD_COUNT = 13 };

_Static_assert(sizeof PREFIX + FIELD_COUNT * sizeof "123456789abcdef0" <= sizeof(struct label_name),
               "every label fits in a name");

struct label_name label_format(const struct label *label)
{
    const struct file_version *version = &label->version;
    const struct file_attributes *attributes = &label->attributes;
    const uint64_t fields[FIELD_COUNT] = {
        label->segment_id,
        version->id.inode,
        version->size,
        (uint64_t)version->mtime_ns,
        (uint64_t)version->ctime_ns,
        attributes->device,
        (uint64_t)attributes->atime_ns,
        attributes->blocks,
        attributes->block_size,
        attributes->mode,
        attributes->uid,
        attributes->gid,
        attributes->links,
    };
    struct label_name name;
    char *at = stpcpy(name.text, PREFIX);

    for (int i = 0; i < FIELD_COUNT; i++) {
        *at++ = '-';
        for (int shift = 60; shift >= 0; shift -= 4)
            if (fields[i] >> shift || !shift)
                *at++ = DIGITS[fields[i] >> shift & 15];
    }
    *at = '\0';
    return name;
}

bool label_parse(const char *name, struct label *label)
{
    uint64_t fields[FIELD_COUNT] = {0};

    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
        return false;

    const char *at = name + strlen(PREFIX);
    for (int i = 0; i < FIELD_COUNT; i++) {
        size_t length = *at++ == '-' ? strspn(at, DIGITS) : 0;

        if (length < 1 || length > 16)
            return false;
        while (length--)
            fields[i] = fields[i] << 4 | (uint64_t)(strchr(DIGITS, *at++) - DIGITS);
    }
    *label = (struct label){
        .segment_id = (uint32_t)fields[0],
        .version = {.id.inode = fields[1],
                    .size = fields[2],
                    .mtime_ns = (int64_t)fields[3],
                    .ctime_ns = (int64_t)fields[4]},
        .attributes = {.device = fields[5],
                       .atime_ns = (int64_t)fields[6],
                       .blocks = fields[7],
                       .block_size = (uint32_t)fields[8],
                       .mode = (uint32_t)fields[9],
                       .uid = (uint32_t)fields[10],
                       .gid = (uint32_t)fields[11],
                       .links = (uint32_t)fields[12]},
    };
    return true;
}

bool label_read(int fd, struct label *label)
{
    char buffer[PATH_MAX];
    const char *name = fd_name(fd, buffer);

    return name && label_parse(name, label);
}
