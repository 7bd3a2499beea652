/*
 * Reads a JSON config file, which may begin with a byte-order mark. This checks the syntax, and
 * settings.c checks the keys.
 */
#pragma once

#include <jansson.h>

#include "proto/error.h"

struct config {
    char *text;
    json_t *object; /* without "version", which has been checked */
};

/* An empty file is an empty object. On failure too, the caller clears `config`. */
int config_read(const char *path, struct config *config, struct error *error);
void config_clear(struct config *config);

/* The number of the line where a key of the object is. */
int config_line(const struct config *config, const char *key);
