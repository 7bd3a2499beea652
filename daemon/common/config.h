/* A JSON config file, as editors save it. It knows the syntax; settings.c knows the keys. */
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

/* The line that a key of the object stands on. */
int config_line(const struct config *config, const char *key);
