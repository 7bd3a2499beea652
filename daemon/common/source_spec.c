#include "daemon/common/source_spec.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "daemon/common/alloc.h"
#include "proto/path.h"

enum {
    EXPORT_PATH_MAX = 1024 /* MNTPATHLEN in RFC 1813 */
};

static int parse_port(const char *text, uint16_t *port, struct error *error)
{
    char *end;
    unsigned long number = strtoul(text, &end, 10);

    if (!isdigit((unsigned char)*text) || *end || number < 1 || number > UINT16_MAX)
        return error_set(error, -EINVAL, "'%s' is not a port from 1 to 65535", text);
    *port = (uint16_t)number;
    return 0;
}

static int parse_option(char *option, struct nfs_export *export, struct error *error)
{
    const char *key = strsep(&option, "=");
    const char *value = option ? option : "";

    if (strcasecmp(key, "nfsport") == 0)
        return parse_port(value, &export->nfs_port, error);
    if (strcasecmp(key, "mountport") == 0)
        return parse_port(value, &export->mount_port, error);
    if (strcasecmp(key, "version") != 0)
        return error_set(error, -EINVAL, "unknown option '%s': use nfsport or mountport", key);
    if (strcmp(value, "3") != 0)
        return error_set(error, -EINVAL,
                         "a URL is read with NFS version 3: for another, mount the export and "
                         "name its directory");
    return 0;
}

static int parse_host(char *text, struct nfs_export *export, struct error *error)
{
    char *host = text;
    char *rest = strchrnul(text, ':');

    if (*text == '[') {
        rest = strchr(++host, ']');
        if (!rest || (rest[1] && rest[1] != ':'))
            return error_set(error, -EINVAL, "an IPv6 address is written [ADDRESS]");
        *rest++ = '\0';
    }
    /* "host:/export", as written for mount(8), has a colon but no port. */
    int status = *rest && rest[1] ? parse_port(rest + 1, &export->nfs_port, error) : 0;
    *rest = '\0';
    if (status)
        return status;
    if (!*host || strpbrk(host, "@ \t"))
        return error_set(error, -EINVAL, "'%s' is not a host", host);
    for (char *letter = host; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    export->host = alloc_string(host);
    return 0;
}

/* A '%' that does not begin a valid escape is kept as it is. */
static void decode_percents(char *text)
{
    char *out = text;

    for (const char *in = text; *in; out++) {
        bool escape = in[0] == '%' && isxdigit((unsigned char)in[1]) &&
                      isxdigit((unsigned char)in[2]) && (in[1] != '0' || in[2] != '0');

        *out = (char)(escape ? strtol((char[]){in[1], in[2], '\0'}, NULL, 16) : *in);
        in += escape ? 3 : 1;
    }
    *out = '\0';
}

static int parse_url(char *url, struct nfs_export *export, struct error *error)
{
    static const char scheme[] = "nfs://";

    if (strncasecmp(url, scheme, strlen(scheme)) != 0)
        return error_set(error, -EINVAL, "the URL must be nfs://HOST/EXPORT");

    char *options = url + strlen(scheme);
    char *path = strsep(&options, "?");
    char *host = strsep(&path, "/");
    if (!path)
        return error_set(error, -EINVAL, "the URL names no export: write nfs://HOST/EXPORT");
    export->path = alloc_printf("/%s", path);
    decode_percents(export->path);
    if (path_normalize(export->path) > EXPORT_PATH_MAX)
        return error_set(error, -EINVAL, "the export is over %d bytes long", EXPORT_PATH_MAX);

    int status = parse_host(host, export, error);
    for (char *option; !status && (option = strsep(&options, "&"));)
        status = *option ? parse_option(option, export, error) : 0;
    return status;
}

/*
 * Directory names such as split=train are common. So a '=' begins a URL only if "SCHEME:/" follows
 * it, or nothing does.
 */
static char *find_separator(char *text)
{
    for (char *at = text; (at = strchr(at, '=')); at++) {
        const char *end = at + 1 + strspn(at + 1, " ");

        while (isalnum((unsigned char)*end) || *end == '.' || *end == '-')
            end++;
        if (!at[1] || (end[0] == ':' && end[1] == '/'))
            return at;
    }
    return NULL;
}

static int parse(struct source_spec *spec, struct error *error)
{
    char *separator = find_separator(spec->prefix);

    if (separator) {
        int status = parse_url(separator + 1 + strspn(separator + 1, " "), &spec->export, error);

        if (status)
            return status;
        while (separator > spec->prefix && separator[-1] == ' ')
            separator--;
        *separator = '\0';
    }
    if (spec->prefix[0] != '/')
        return error_set(error, -EINVAL, "write PREFIX or PREFIX=URL, with an absolute PREFIX");

    size_t length = path_normalize(spec->prefix);
    if (length >= PATH_MAX)
        return error_set(error, -EINVAL, "the prefix is too long");
    if (separator && (strstr(spec->prefix, "/../") ||
                      (length >= 3 && strcmp(spec->prefix + length - 3, "/..") == 0)))
        return error_set(error, -EINVAL, "the prefix of a URL cannot contain '..'");
    return 0;
}

int source_spec_parse(const char *text, struct source_spec *spec, struct error *error)
{
    *spec = (struct source_spec){.prefix = alloc_string(text)};
    if (parse(spec, error) == 0)
        return 0;
    source_spec_clear(spec);
    return error_set(error, error->code, "source '%.400s': %s", text, error->text);
}

void nfs_export_clear(struct nfs_export *export)
{
    free(export->host);
    free(export->address);
    free(export->path);
    *export = (struct nfs_export){0};
}

void source_spec_clear(struct source_spec *spec)
{
    free(spec->prefix);
    spec->prefix = NULL;
    nfs_export_clear(&spec->export);
}

int source_spec_check(const char *spec, struct error *error)
{
    struct source_spec parsed;
    int status = source_spec_parse(spec, &parsed, error);

    source_spec_clear(&parsed);
    return status;
}
