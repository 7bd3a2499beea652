/*
 * What stat() says about a file at its source, apart from its version. A change to the mode, the
 * owner or the links also changes the ctime, so one version has one set of these.
 */
#pragma once

#include <stdint.h>

struct file_attributes {
    uint64_t device;
    int64_t atime_ns;
    uint64_t blocks; /* of 512 bytes */
    uint32_t block_size;
    uint32_t mode; /* with the file's type, so 0 means that the attributes are not known */
    uint32_t uid;
    uint32_t gid;
    uint32_t links;
    uint32_t unused;
};
