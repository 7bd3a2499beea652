#include "daemon/common/config.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"

enum {
    CONFIG_VERSION = 1,
    CONFIG_SIZE_LIMIT = 4 << 20,
};

static const char WHITESPACE[] = " \t\r\n";

static int read_text(const char *path, char *text, struct error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return error_from_errno(error, "cannot read %s", path);

    size_t length = fread(text, 1, CONFIG_SIZE_LIMIT + 1, file);
    int status = ferror(file) ? error_from_errno(error, "cannot read %s", path) : 0;
    fclose(file);
    if (status)
        return status;
    if (length > CONFIG_SIZE_LIMIT)
        return error_set(error, -EINVAL, "%s is over 4 MiB, too large for a config file", path);
    if (memchr(text, '\0', length))
        return error_set(error, -EINVAL, "%s is UTF-16 or binary; save it as UTF-8", path);
    if (strncmp(text, "\xef\xbb\xbf", 3) == 0)
        memset(text, ' ', 3);
    return 0;
}

/* Explains common mistakes that jansson's own messages do not make clear. */
static const char *hint(const char *text, const json_error_t *fault)
{
    int at = fault->position - 1;

    if (json_error_code(fault) == json_error_invalid_utf8)
        return " (save the file as UTF-8)";
    if (json_error_code(fault) != json_error_invalid_syntax || at < 0)
        return "";
    if (text[at] == '/' || text[at] == '#')
        return " (JSON has no comments)";
    if (text[at] == '\'' || (text[at] & 0x80))
        return " (JSON takes only plain double quotes and plain spaces)";
    if (text[at] != '}' && text[at] != ']')
        return "";
    while (at > 0 && strchr(WHITESPACE, text[at - 1]))
        at--;
    return at > 0 && text[at - 1] == ',' ? " (JSON has no comma after the last item)" : "";
}

static int take_version(const char *path, struct config *config, struct error *error)
{
    const json_t *version = json_object_get(config->object, "version");

    if (version && json_number_value(version) > CONFIG_VERSION)
        return error_set(
            error, -EINVAL, "%s, line %d: version %g is newer than this featurecached reads (%d)",
            path, config_line(config, "version"), json_number_value(version), CONFIG_VERSION);
    if (version && json_number_value(version) != CONFIG_VERSION)
        return error_set(error, -EINVAL, "%s, line %d: version must be the number %d", path,
                         config_line(config, "version"), CONFIG_VERSION);
    json_object_del(config->object, "version");
    return 0;
}

int config_read(const char *path, struct config *config, struct error *error)
{
    json_error_t fault;

    *config = (struct config){.text = alloc_zeroed(CONFIG_SIZE_LIMIT + 2, 1)};
    int status = read_text(path, config->text, error);
    if (status)
        return status;

    bool is_empty = !config->text[strspn(config->text, WHITESPACE)];
    config->object = json_loads(is_empty ? "{}" : config->text,
                                JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &fault);
    if (!config->object)
        return error_set(error, -EINVAL, "%s, line %d: %s%s", path, fault.line, fault.text,
                         hint(config->text, &fault));
    if (!json_is_object(config->object))
        return error_set(error, -EINVAL, "%s must hold one object, such as {\"capacity\": \"64G\"}",
                         path);
    return take_version(path, config, error);
}

void config_clear(struct config *config)
{
    json_decref(config->object);
    free(config->text);
    *config = (struct config){0};
}

/*
 * jansson does not record positions, so this scans the text. It decodes each string that is
 * followed by a colon, and compares it with `key`.
 */
int config_line(const struct config *config, const char *key)
{
    int line = 1;

    for (const char *at = config->text; *at; at++) {
        line += *at == '\n';
        if (*at != '"')
            continue;

        const char *start = at;
        for (at++; *at != '"'; at++)
            at += *at == '\\';
        if (at[1 + strspn(at + 1, WHITESPACE)] != ':')
            continue;

        json_t *name = json_loadb(start, (size_t)(at + 1 - start), JSON_DECODE_ANY, NULL);
        bool found = name && strcmp(json_string_value(name), key) == 0;
        json_decref(name);
        if (found)
            break;
    }
    return line;
}
