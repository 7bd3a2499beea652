/* Which of the files under a warm's targets it takes. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/error.h"
#include "proto/path.h"

/* Borrows from the request. */
struct filter {
    const json_t *include;
    const json_t *exclude;
    uint32_t shard;
    uint32_t shard_count;
    enum shard_rule shard_rule;
};

int filter_init(struct filter *filter, const json_t *request, struct error *error);

bool filter_takes_all(const struct filter *filter);

/* A glob may match the name, the whole path, or `relative`: the part of it beneath the target. */
bool filter_takes_file(const struct filter *filter, const char *path, const char *relative);
bool filter_takes_directory(const struct filter *filter, const char *path, const char *relative);
