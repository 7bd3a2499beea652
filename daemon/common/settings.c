/*
 * One table defines the flags, the environment variables, the config keys and --help.
 *
 * The defaults, the file, the environment and the flags are applied in that order, and each
 * replaces the earlier value. So a bad value is reported even if a later one overrides it.
 */
#include "daemon/common/settings.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "daemon/common/alloc.h"
#include "daemon/common/config.h"
#include "daemon/common/host.h"
#include "daemon/common/setting.h"
#include "proto/wire.h"

#define SYSTEM_CONFIG "/etc/featurecache/featurecache.json"
#define FIELD(name) offsetof(struct settings, name)

static const struct setting table[] = {
    {"socket", "PATH", SETTING_SOCKET, FIELD(socket), WIRE_SYSTEM_SOCKET, NULL, "Where to listen."},
    {"capacity", "SIZE", SETTING_MEMORY, FIELD(capacity), NULL, NULL,
     "Most RAM for cached files. Default: half of what is available at start."},
    {"reserve", "SIZE", SETTING_MEMORY, FIELD(reserve), "10%", NULL,
     "RAM to leave available to others on the host or in the cgroup."},
    {"source", "PREFIX[=URL]", SETTING_SOURCES, FIELD(sources), NULL, "/",
     "Serve paths under PREFIX, from that directory or from the export\n"
     "nfs://host/export?nfsport=N&mountport=N. Default: every network mount."},
    {"connections", "N", SETTING_CONNECTIONS, FIELD(connections), "16", NULL,
     "NFS connections per source. More also allow more threads and bytes\n"
     "in flight, for any source."},
    {"rate", "SIZE", SETTING_SIZE, FIELD(rate), "0", NULL,
     "Most bytes a second for warming and background fill; 0 is no limit."},
    {"revalidate", "TIME", SETTING_TIME, FIELD(revalidate), "60", NULL,
     "Longest that a changed file goes unnoticed; 0 never looks."},
    {"check-rate", "N", SETTING_NUMBER, FIELD(check_rate), "2000", NULL,
     "Most calls a second to one source for those checks; 0 is no limit."},
    {"pin", "PATH", SETTING_PATHS, FIELD(pins), NULL, NULL, "Warm and pin this at start."},
    {"decode-timeout", "TIME", SETTING_TIME, FIELD(decode_timeout), "2m", NULL,
     "Longest wait for one process's decoder, before another may run it too."},
    {"result-scope", "user|namespace", SETTING_CHOICE, FIELD(isolates_results), "user", NULL,
     "Who shares a decoder's results: all processes of one \"user\", or only\n"
     "those that are also in one mount \"namespace\"."},
    {"hidden-mounts", "serve|refuse", SETTING_CHOICE, FIELD(refuses_hidden_mounts), "serve", NULL,
     "What to do with a client whose mounts the daemon cannot see: \"serve\" it\n"
     "as if it had the daemon's mounts, or \"refuse\" it."},
    {"idle-exit", "TIME", SETTING_TIME, FIELD(idle_exit), "never", "4h",
     "Exit after this long with no client and no pin."},
    {"arena-dir", "DIR", SETTING_PATH, FIELD(arena_dir), NULL, NULL,
     "Keep the cache as files on this tmpfs, so that it outlives the daemon."},
    {"arena-readonly", "DIR", SETTING_PATH, FIELD(arena_readonly), NULL, NULL,
     "A read-only mount of --arena-dir. Clients get their files from there,\n"
     "so that not even root can write through them."},
    {"disk", "DIR", SETTING_PATH, FIELD(disk), NULL, NULL,
     "Keep copies in this directory on a local disk. Default: off."},
    {"disk-capacity", "SIZE", SETTING_DISK_SPACE, FIELD(disk_capacity), NULL, NULL,
     "Most disk space for copies. Default: no limit."},
    {"disk-reserve", "SIZE", SETTING_DISK_SPACE, FIELD(disk_reserve), "10%", NULL,
     "Disk space to leave free."},
    {"metrics", "HOST:PORT", SETTING_ADDRESS, FIELD(metrics), NULL, NULL,
     "Serve Prometheus metrics at /metrics. Default: off."},
};

/* getopt_long() gives a setting as OPTION_SETTING plus its place in the table. */
enum {
    SETTING_COUNT = sizeof table / sizeof *table,
    OPTION_HELP = 'h',
    OPTION_CONFIG = 256,
    OPTION_CHECK,
    OPTION_USER,
    OPTION_VERSION,
    OPTION_SETTING,
};

struct command_line {
    const char *config;
    bool check, help, user, version;
    struct flag {
        const struct setting *setting;
        const char *value;
    } *flags;
    size_t flag_count;
};

static void print_help(void)
{
    puts("Usage: featurecached [OPTION]...\n"
         "Keeps one copy of training features in RAM for every process on this host.\n"
         "Runs in the foreground. SIGTERM stops it, and SIGHUP reloads its settings.\n");
    for (const struct setting *setting = table; setting < table + SETTING_COUNT; setting++) {
        printf("  --%s %s", setting->name, setting->argument);
        if (setting_is_list(setting))
            printf("  (repeatable)");
        if (setting->default_text)
            printf("  (default %s)", setting->default_text);
        for (const char *line = setting->help, *end = line; *end; line = end + 1) {
            end = strchrnul(line, '\n');
            printf("\n      %.*s", (int)(end - line), line);
        }
        putchar('\n');
    }
    puts("\n  --config FILE   Read this instead of " SYSTEM_CONFIG ".\n"
         "  --check-config  Check every setting, and exit.\n"
         "  --user          Be one user's own daemon: serve all that they can read, read\n"
         "                  featurecache/featurecache.json under XDG_CONFIG_HOME, and\n"
         "                  exit after 4 idle hours.\n"
         "  --version       Print the version.\n"
         "  -h, --help      Print this.\n\n"
         "A SIZE takes K, M, G or T (powers of 1024); a capacity or a reserve may be a\n"
         "percentage. A TIME is seconds, or takes s, m, h or d.\n\n"
         "A flag overrides its environment variable, which overrides its key in the\n"
         "config file: --disk-capacity, FEATURECACHE_DISK_CAPACITY, \"disk_capacity\".\n"
         "Put \";\" between several values in a variable, and use a list in the file.");
}

static int read_command_line(int argc, char **argv, struct command_line *line, struct error *error)
{
    struct option options[SETTING_COUNT + 6] = {
        [SETTING_COUNT] = {"config", required_argument, NULL, OPTION_CONFIG},
        {"check-config", no_argument, NULL, OPTION_CHECK},
        {"user", no_argument, NULL, OPTION_USER},
        {"version", no_argument, NULL, OPTION_VERSION},
        {"help", no_argument, NULL, OPTION_HELP},
    };

    for (int i = 0; i < SETTING_COUNT; i++)
        options[i] = (struct option){table[i].name, required_argument, NULL, OPTION_SETTING + i};
    line->flags = alloc_zeroed((size_t)argc + 1, sizeof *line->flags);
    optind = 0;
    for (int option, at = 1; (option = getopt_long(argc, argv, "+:h", options, NULL)) != -1;
         at = optind) {
        if (option == ':')
            return error_set(error, -EINVAL, "%s needs a value", argv[at]);
        if (option == '?')
            return error_set(error, -EINVAL, "unknown option %s; try --help", argv[at]);
        if (option >= OPTION_SETTING)
            line->flags[line->flag_count++] =
                (struct flag){&table[option - OPTION_SETTING], optarg};
        if (option == OPTION_CONFIG)
            line->config = optarg;
        line->check |= option == OPTION_CHECK;
        line->help |= option == OPTION_HELP;
        line->user |= option == OPTION_USER;
        line->version |= option == OPTION_VERSION;
    }
    if (optind < argc)
        return error_set(error, -EINVAL, "unexpected argument \"%s\"; try --help", argv[optind]);
    return 0;
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

/* Ignores case, treats "_" as "-", and accepts the plural of a list's name. */
static const struct setting *find_key(const char *key)
{
    for (const struct setting *setting = table; setting < table + SETTING_COUNT; setting++) {
        const char *name = setting->name;
        const char *rest = key;

        while (*name && *name == (*rest == '_' ? '-' : tolower((unsigned char)*rest))) {
            name++;
            rest++;
        }
        if (!*name && (!*rest || (setting_is_list(setting) && strcasecmp(rest, "s") == 0)))
            return setting;
    }
    return NULL;
}

static int apply_json(const struct setting *setting, const json_t *value, struct settings *settings,
                      struct error *error)
{
    char number[32];

    if (json_is_string(value))
        return setting_parse(setting, json_string_value(value), NULL, settings, error);
    if (!json_is_number(value))
        return error_set(error, -EINVAL, "expected %s, as %s", setting->argument,
                         setting_is_list(setting) ? "a string or a list of strings"
                                                  : "a string or a number");
    /* A fraction is printed without an exponent, because units.c cannot read exponents. */
    double real = json_number_value(value);
    snprintf(number, sizeof number, real != 0 && fabs(real) < 1 ? "%.9f" : "%.17g", real);
    return setting_parse(setting, number, NULL, settings, error);
}

static int apply_key(const char *key, const json_t *value, bool seen[SETTING_COUNT],
                     struct settings *settings, struct error *error)
{
    const struct setting *setting = find_key(key);
    int status = 0;

    if (!setting)
        return error_set(error, -EINVAL, "unknown setting; featurecached --help lists them");
    if (seen[setting - table])
        return error_set(error, -EINVAL, "%s is set twice", setting->name);
    seen[setting - table] = true;
    if (json_is_null(value))
        return 0;
    setting_clear(setting, settings);
    if (!json_is_array(value) || !setting_is_list(setting))
        return apply_json(setting, value, settings, error);
    for (size_t i = 0; !status && i < json_array_size(value); i++)
        status = apply_json(setting, json_array_get(value, i), settings, error);
    return status;
}

static int apply_file(const char *path, struct settings *settings, struct error *error)
{
    bool seen[SETTING_COUNT] = {0};
    struct config config;
    const char *key;
    json_t *value;
    int status = config_read(path, &config, error);

    json_object_foreach (status ? NULL : config.object, key, value) {
        if ((status = apply_key(key, value, seen, settings, error))) {
            error_set(error, status, "%s, line %d: \"%s\": %s", path, config_line(&config, key),
                      key, error->text);
            break;
        }
    }
    config_clear(&config);
    return status;
}

static int apply_variable(const struct setting *setting, const char *directory,
                          struct settings *settings, struct error *error)
{
    char name[64];
    int status = 0;

    snprintf(name, sizeof name, "FEATURECACHE_%s", setting->name);
    for (char *letter = name; *letter; letter++)
        *letter = (char)(*letter == '-' ? '_' : toupper((unsigned char)*letter));
    const char *value = variable(name);
    if (!value)
        return 0;

    char *copy = alloc_string(value);
    const char *separators = setting_is_list(setting) ? ";\n" : "";
    setting_clear(setting, settings);
    for (char *rest = copy, *item; !status && (item = strsep(&rest, separators));)
        if (*item)
            status = setting_parse(setting, item + strspn(item, " "), directory, settings, error);
    free(copy);
    return status ? error_set(error, status, "%s: %s", name, error->text) : 0;
}

static int apply_flags(const struct command_line *line, const char *directory,
                       struct settings *settings, struct error *error)
{
    for (size_t i = 0; i < line->flag_count; i++)
        setting_clear(line->flags[i].setting, settings);
    for (const struct flag *flag = line->flags; flag < line->flags + line->flag_count; flag++)
        if (setting_parse(flag->setting, flag->value, directory, settings, error))
            return error_set(error, error->code, "--%s: %s", flag->setting->name, error->text);
    return 0;
}

static int apply_defaults(struct settings *settings, struct error *error)
{
    int status = 0;

    settings->capacity = host_memory().available / 2;
    settings->capacity_is_default = true;
    for (const struct setting *each = table; !status && each < table + SETTING_COUNT; each++) {
        const char *default_text = settings->user && each->user_default_text
                                       ? each->user_default_text
                                       : each->default_text;

        if (default_text)
            status = setting_parse(each, default_text, NULL, settings, error);
    }
    return status;
}

/* NULL where there is no such file. */
static char *default_config(bool user)
{
    const char *base = variable("XDG_CONFIG_HOME");
    const char *home = variable("HOME");
    char *path = NULL;

    if (!user)
        path = alloc_string(SYSTEM_CONFIG);
    else if (base && *base == '/')
        path = alloc_printf("%s/featurecache/featurecache.json", base);
    else if (home)
        path = alloc_printf("%s/.config/featurecache/featurecache.json", home);

    /*
     * After su, HOME can be a directory that the user cannot enter. That is not an error: the user
     * has no config file.
     */
    if (path && access(path, F_OK) != 0 && (errno != EACCES || user)) {
        free(path);
        return NULL;
    }
    return path;
}

static int apply_all(const struct command_line *line, struct settings *settings,
                     struct error *error)
{
    const char *named = line->config ? line->config : variable("FEATURECACHE_CONFIG");
    char *config = named ? alloc_string(named) : default_config(line->user);
    char *directory = get_current_dir_name();

    settings->user = line->user;
    int status = apply_defaults(settings, error);
    if (!status && config)
        status = apply_file(config, settings, error);
    for (int i = 0; !status && i < SETTING_COUNT; i++)
        status = apply_variable(&table[i], directory, settings, error);
    if (!status)
        status = apply_flags(line, directory, settings, error);
    if (!status && settings->arena_readonly && !settings->arena_dir)
        status = error_set(error, -EINVAL, "arena_readonly needs arena_dir");
    if (!status && line->check)
        printf("The settings are valid (%s).\n", config ? config : "no config file");
    free(directory);
    free(config);
    return status;
}

int settings_load(int argc, char **argv, struct settings *settings, struct error *error)
{
    struct command_line line = {0};
    struct settings loaded = {0};
    int status = read_command_line(argc, argv, &line, error);

    if (!status && line.help)
        print_help();
    else if (!status && line.version)
        puts("featurecached " FEATURECACHE_VERSION);
    else if (!status)
        status = apply_all(&line, &loaded, error);
    free(line.flags);
    if (status || line.help || line.version || line.check) {
        settings_clear(&loaded);
        return status ? status : SETTINGS_ANSWERED;
    }
    *settings = loaded;
    return SETTINGS_RUN;
}

void settings_clear(struct settings *settings)
{
    for (int i = 0; i < SETTING_COUNT; i++)
        setting_clear(&table[i], settings);
    *settings = (struct settings){0};
}
