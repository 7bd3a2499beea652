#include "daemon/common/setting.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/un.h>

#include "daemon/common/alloc.h"
#include "daemon/common/host.h"
#include "daemon/common/source_spec.h"
#include "proto/path.h"
#include "proto/units.h"

enum {
    MAX_CONNECTIONS = 256,
    MAX_NUMBER = 1000000000,
    MAX_SOCKET_PATH = sizeof((struct sockaddr_un){0}).sun_path - 1,
};

bool setting_is_list(const struct setting *setting)
{
    return setting->kind == SETTING_PATHS || setting->kind == SETTING_SOURCES;
}

static bool is_number(const char *text, unsigned least, unsigned most, unsigned *number)
{
    char *end;
    long value = strtol(text, &end, 10);

    if (end == text || end[strspn(end, " ")] || value < least || value > most)
        return false;
    *number = (unsigned)value;
    return true;
}

static int parse_number(const char *text, unsigned least, unsigned most, unsigned *number,
                        struct error *error)
{
    if (is_number(text, least, most, number))
        return 0;
    return error_set(error, -EINVAL, "\"%s\" is not a whole number from %u to %u", text, least,
                     most);
}

static int check_address(const char *text, struct error *error)
{
    const char *colon = strrchr(text, ':');
    unsigned port;

    if (colon && colon > text && !strpbrk(text, "/ ") && is_number(colon + 1, 0, 65535, &port))
        return 0;
    return error_set(error, -EINVAL, "\"%s\" is not a HOST:PORT such as 127.0.0.1:9477", text);
}

/* Validates a setting whose value is a string, and allocates that string. */
static int parse_string(enum setting_kind kind, const char *text, const char *directory,
                        char **string, struct error *error)
{
    bool is_path = kind == SETTING_PATH || kind == SETTING_PATHS || kind == SETTING_SOURCES;
    uint64_t bytes;

    if (kind == SETTING_SOURCES && strncasecmp(text, "nfs://", 6) == 0)
        return error_set(error, -EINVAL, "\"%s\" needs the path to serve it at, as in /data=%s",
                         text, text);
    if (is_path && *text != '/' && (!directory || strchr("~=", *text)))
        return error_set(error, -EINVAL, "\"%s\" is not an absolute path", text);
    if (kind == SETTING_SOCKET && (!*text || strlen(text) > MAX_SOCKET_PATH))
        return error_set(error, -EINVAL, "\"%s\" cannot name a socket, which takes 1 to %d bytes",
                         text, MAX_SOCKET_PATH);
    if (kind == SETTING_DISK_SPACE && units_parse_size(text, 100, &bytes, error))
        return error->code;
    if (kind == SETTING_ADDRESS && check_address(text, error))
        return error->code;

    *string = is_path && *text != '/' ? alloc_printf("%s/%s", directory, text) : alloc_string(text);
    if (is_path && kind != SETTING_SOURCES)
        path_normalize(*string);
    return 0;
}

static int add_item(enum setting_kind kind, const char *text, const char *directory,
                    struct string_list *list, struct error *error)
{
    char *item = NULL;
    int status = parse_string(kind, text, directory, &item, error);

    if (status)
        return status;
    string_list_add(list, item);
    status = kind == SETTING_SOURCES ? source_spec_check(item, error) : 0;
    free(item);
    return status;
}

static int parse_choice(const char *text, const char *words, bool *is_second, struct error *error)
{
    size_t length = strcspn(words, "|");
    const char *second = words + length + 1;

    *is_second = strcmp(text, second) == 0;
    if (*is_second || (strncmp(text, words, length) == 0 && !text[length]))
        return 0;
    return error_set(error, -EINVAL, "\"%s\" is not %.*s or %s", text, (int)length, words, second);
}

int setting_parse(const struct setting *setting, const char *text, const char *directory,
                  struct settings *settings, struct error *error)
{
    void *field = (char *)settings + setting->offset;

    switch (setting->kind) {
    case SETTING_SIZE:
        return units_parse_size(text, 0, field, error);
    case SETTING_MEMORY:
        settings->capacity_is_default &= field != &settings->capacity;
        return units_parse_size(text, host_memory().total, field, error);
    case SETTING_TIME:
        return units_parse_time(strcasecmp(text, "never") == 0 ? "0" : text, field, error);
    case SETTING_NUMBER:
        return parse_number(text, 0, MAX_NUMBER, field, error);
    case SETTING_CONNECTIONS:
        return parse_number(text, 1, MAX_CONNECTIONS, field, error);
    case SETTING_CHOICE:
        return parse_choice(text, setting->argument, field, error);
    case SETTING_PATHS:
    case SETTING_SOURCES:
        return add_item(setting->kind, text, directory, field, error);
    default:
        setting_clear(setting, settings);
        if (!*text && setting->kind != SETTING_SOCKET)
            return 0;
        return parse_string(setting->kind, text, directory, field, error);
    }
}

void setting_clear(const struct setting *setting, struct settings *settings)
{
    void *field = (char *)settings + setting->offset;

    if (setting_is_list(setting)) {
        string_list_clear(field);
    } else if (setting->kind >= SETTING_SOCKET) {
        free(*(char **)field);
        *(char **)field = NULL;
    }
}
