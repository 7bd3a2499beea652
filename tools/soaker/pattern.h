/* The contents of the files of corpus.py, for C. */
#pragma once

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    PATTERN_WIDTH = 64,
    PATTERN_ROW_SIZE = PATTERN_WIDTH * sizeof(int64_t),
};

/* Returns the rows' one version, or ends the process. */
static inline int64_t pattern_check(const void *rows, int64_t clip, int64_t start, int64_t count)
{
    int64_t version = 0;

    for (int64_t i = 0; i < count * PATTERN_WIDTH; i++) {
        int64_t found;

        memcpy(&found, (const char *)rows + i * (int64_t)sizeof found, sizeof found);
        if (i == 0)
            version = found >> 32 & 0xffff;

        int64_t expected = clip << 48 | version << 32 | (start * PATTERN_WIDTH + i);
        if (found != expected) {
            fprintf(stderr, "wrong bytes: %#" PRIx64 " for %#" PRIx64 "\n", found, expected);
            _exit(1);
        }
    }
    return version;
}
