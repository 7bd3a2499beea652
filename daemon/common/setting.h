/* One row of the table in settings.c, and how each kind of value is read from text. */
#pragma once

#include "daemon/common/settings.h"

enum setting_kind {
    SETTING_SIZE,   /* uint64_t */
    SETTING_MEMORY, /* uint64_t, which may be given as a percentage of RAM */
    SETTING_TIME,   /* double; "never" is 0 */
    SETTING_NUMBER,
    SETTING_CONNECTIONS, /* unsigned */
    SETTING_CHOICE,      /* bool: whether it is the second word of the argument, "ONE|OTHER" */
    SETTING_SOCKET,      /* char * */
    SETTING_PATH,        /* char *; this and the next two are unset by "" */
    SETTING_DISK_SPACE,  /* char * */
    SETTING_ADDRESS,     /* char * */
    SETTING_PATHS,       /* struct string_list */
    SETTING_SOURCES,     /* struct string_list */
};

struct setting {
    const char *name; /* as a flag */
    const char *argument;
    enum setting_kind kind;
    size_t offset; /* in struct settings */
    const char *default_text;
    const char *user_default_text; /* replaces `default_text` with --user */
    const char *help;
};

bool setting_is_list(const struct setting *setting);

/* Replaces the value, or adds to a list. A relative path needs a `directory` to start from. */
int setting_parse(const struct setting *setting, const char *text, const char *directory,
                  struct settings *settings, struct error *error);

/* Frees what the setting owns. A number keeps its value. */
void setting_clear(const struct setting *setting, struct settings *settings);
