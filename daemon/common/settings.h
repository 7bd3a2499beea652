/*
 * The daemon's settings. Each is a flag, an environment variable and a config key, in that order of
 * precedence.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/common/string_list.h"
#include "proto/error.h"

/* Defaults are filled in. A string that is not set is NULL, and a limit that is not set is 0. */
struct settings {
    char *socket;
    uint64_t capacity;
    bool capacity_is_default; /* a reload then keeps the value from the start */
    uint64_t reserve;
    struct string_list sources;
    unsigned connections;
    uint64_t rate;
    double revalidate;
    unsigned check_rate;
    struct string_list pins; /* absolute, in normal form */
    double decode_timeout;
    bool isolates_results; /* result-scope is `namespace` */
    bool refuses_hidden_mounts;
    double idle_exit;
    char *arena_dir;
    char *arena_readonly;
    char *disk;
    char *disk_capacity; /* checked, but left as text: a percentage needs the disk's size */
    char *disk_reserve;
    char *metrics;

    /* --user: the daemon serves only the user who runs it, and has different defaults. */
    bool user;
};

enum settings_outcome {
    SETTINGS_RUN = 0,
    SETTINGS_ANSWERED = 1, /* --help, --version or --check-config has printed its answer */
};

/* Returns an outcome, or a negative errno. Only SETTINGS_RUN overwrites `settings`. */
int settings_load(int argc, char **argv, struct settings *settings, struct error *error);
void settings_clear(struct settings *settings);
