#include "daemon/source/mounts.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/common/alloc.h"
#include "daemon/common/file_system.h"
#include "proto/path.h"

static enum mount_class classify(const char *type)
{
    static const char *const types[] = {
        [MOUNT_LOCAL] = " ext2 ext3 ext4 xfs btrfs f2fs zfs tmpfs ramfs devtmpfs overlay squashfs "
                        "erofs ",
        [MOUNT_NFS] = " nfs nfs4 ",
        [MOUNT_AUTOMATIC] = " autofs ",
        [MOUNT_PSEUDO] = " proc sysfs cgroup cgroup2 debugfs tracefs securityfs configfs bpf nsfs "
                         "pstore efivarfs selinuxfs fusectl binfmt_misc mqueue devpts rpc_pipefs "
                         "nfsd resctrl ",
    };

    for (enum mount_class class = MOUNT_LOCAL; class <= MOUNT_PSEUDO; class ++)
        if (file_system_is_one_of(type, types[class]))
            return class;
    return MOUNT_REMOTE;
}

/* Removes the next field from `line`, and decodes its octal escapes (\ooo). */
static const char *take_field(char **line)
{
    char *field = strsep(line, " ");
    char *out = field;

    if (!field)
        return "";
    for (const char *in = field; *in; out++) {
        bool escape = in[0] == '\\' && strspn(in + 1, "01234567") >= 3;

        *out = (char)(escape ? (in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0') : *in);
        in += escape ? 4 : 1;
    }
    *out = '\0';
    return field;
}

/* We add 1 to each id, so that 0 can mean "none". */
static bool parse_line(char *line, struct mount *mount)
{
    mount->id = strtoull(take_field(&line), NULL, 10) + 1;
    mount->parent = strtoull(take_field(&line), NULL, 10) + 1;
    mount->device = take_field(&line);
    mount->root = take_field(&line);
    mount->point = take_field(&line);
    while (line && strcmp(take_field(&line), "-") != 0)
        continue;
    if (!line)
        return false;

    const char *type = take_field(&line);
    mount->class = classify(type);
    mount->is_fuse = strncmp(type, "fuse", 4) == 0 || strcmp(type, "virtiofs") == 0;
    mount->origin = take_field(&line);
    mount->options = take_field(&line);
    /* Without allow_other, a FUSE mount refuses every user but the one who mounted it. */
    mount->is_default_source =
        file_system_is_network(type, mount->origin) &&
        (!strstr(mount->options, "user_id=") || strstr(mount->options, "allow_other"));
    return mount->point[0] == '/';
}

static int by_id(const void *a, const void *b)
{
    uint64_t first = ((const struct mount *)a)->id;
    uint64_t second = ((const struct mount *)b)->id;

    return (first > second) - (first < second);
}

static void link_mounts(struct mount_table *table)
{
    qsort(table->mounts, table->count, sizeof *table->mounts, by_id);
    for (size_t i = 0; i < table->count; i++) {
        struct mount *mount = &table->mounts[i];
        struct mount parent = {.id = mount->parent};

        if (parent.id == mount->id ||
            !bsearch(&parent, table->mounts, table->count, sizeof parent, by_id))
            mount->parent = 0;
        map_insert(&table->children, &mount->link,
                   map_hash(mount->point, strlen(mount->point), mount->parent));
    }
}

struct mount_table *mount_table_parse(char *text)
{
    struct mount_table *table = alloc_one(struct mount_table);

    table->text = text;
    for (char *line; (line = strsep(&text, "\n"));) {
        struct mount mount = {0};

        if (!parse_line(line, &mount))
            continue;
        table->mounts = alloc_grow(table->mounts, table->count, sizeof mount);
        table->mounts[table->count++] = mount;
    }
    if (table->count)
        link_mounts(table);
    return table;
}

FILE *mountinfo_open(pid_t pid)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/mountinfo", pid);
    FILE *file = fopen(path, "re");
    return file || errno != ENOMEM ? file : alloc_check(NULL);
}

char *mountinfo_read(FILE *file)
{
    char *text = NULL;

    clearerr(file);
    if (fseek(file, 0, SEEK_SET) < 0)
        return NULL;
    bool read = getdelim(&text, &(size_t){0}, '\0', file) >= 0;
    bool failed = ferror(file);
    /* If getdelim() runs out of memory, it sets neither the error flag nor the end-of-file flag. */
    if (!read && !failed && !feof(file))
        alloc_check(NULL);
    if (read && !failed)
        return text;
    free(text);
    return failed ? NULL : alloc_string("");
}

struct mount_table *mount_table_read(pid_t pid)
{
    FILE *file = mountinfo_open(pid);
    if (!file)
        return NULL;

    char *text = mountinfo_read(file);
    fclose(file);
    return text ? mount_table_parse(text) : NULL;
}

void mount_table_free(struct mount_table *table)
{
    if (!table)
        return;
    for (size_t i = 0; i < table->count; i++)
        map_remove(&table->children, &table->mounts[i].link);
    free(table->mounts);
    free(table->text);
    free(table);
}

/*
 * Hashes the top mount's id and mount point. The id identifies the namespace, because no two
 * namespaces share a mount id. The mount point is written relative to the process's root.
 */
uint64_t mount_table_id(const struct mount_table *table)
{
    for (size_t i = 0; i < table->count; i++) {
        const struct mount *mount = &table->mounts[i];

        if (!mount->parent)
            return map_hash(mount->point, strlen(mount->point), mount->id) | 1;
    }
    return 1;
}

uint64_t mount_table_strict_id(const struct mount_table *table)
{
    for (size_t i = 0; i < table->count; i++) {
        const struct mount *mount = &table->mounts[i];

        if (!mount->parent) {
            uint64_t hash = map_hash(mount->device, strlen(mount->device), mount_table_id(table));

            hash = map_hash(mount->root, strlen(mount->root), hash);
            return map_hash(mount->options, strlen(mount->options), hash) | 1;
        }
    }
    return 0;
}

uint64_t mount_hash(const struct mount *mount, uint64_t seed)
{
    const char *const parts[] = {mount->class == MOUNT_NFS ? mount->origin : mount->device,
                                 mount->root, mount->point};

    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        seed = map_hash(parts[i], strlen(parts[i]), seed);
    return seed;
}

static const struct mount *find_child(const struct mount_table *table, const struct mount *parent,
                                      const char *point, size_t length)
{
    uint64_t id = parent ? parent->id : 0;

    for (struct map_link *link = map_first(&table->children, map_hash(point, length, id)); link;
         link = map_next(link)) {
        const struct mount *mount = container_of(link, struct mount, link);

        if (mount->parent == id && strncmp(mount->point, point, length) == 0 &&
            !mount->point[length])
            return mount;
    }
    return NULL;
}

/*
 * Follows the path from the root as the kernel does, so it never returns a mount that a later mount
 * has covered.
 */
const struct mount *mount_table_find(const struct mount_table *table, const char *path,
                                     size_t length)
{
    const struct mount *mount = NULL;

    for (size_t end = 1; end <= length; end++) {
        if (end > 1 && end < length && path[end] != '/')
            continue;
        for (const struct mount *child; (child = find_child(table, mount, path, end));)
            mount = child;
    }
    return mount;
}

/* Returns the value of "key=value" in a new string, or NULL. */
static char *find_option(const struct mount *mount, const char *key)
{
    size_t length = strlen(key);

    for (const char *at = mount->options; *at; at += strcspn(at, ","), at += *at == ',')
        if (strncmp(at, key, length) == 0 && at[length] == '=')
            return alloc_printf("%.*s", (int)strcspn(at + length + 1, ","), at + length + 1);
    return NULL;
}

/*
 * The kernel writes the path on an NFS server in `origin`, also for a bind mount. The device is not
 * enough there, because all mounts of one volume have the same device.
 */
char *mount_inner_path(const struct mount *mount, const char *path)
{
    const char *remote = mount->class == MOUNT_NFS ? strstr(mount->origin, ":/") : NULL;
    char *inner =
        alloc_printf("/%s/%s", remote ? remote + 1 : mount->root, path + strlen(mount->point));

    path_normalize(inner);
    return inner;
}

static bool same_file_system(const struct mount *a, const struct mount *b)
{
    if (strcmp(a->device, b->device) == 0)
        return true;
    if (a->class != MOUNT_NFS || b->class != MOUNT_NFS)
        return false;

    /* A container's own mount of the same export can have another device. */
    bool same = true;
    for (const char *const *key = (const char *const[]){"addr", "port", "vers", NULL}; *key;
         key++) {
        char *ours = find_option(a, *key);
        char *theirs = find_option(b, *key);

        same &= strcmp(ours ? ours : "", theirs ? theirs : "") == 0;
        free(ours);
        free(theirs);
    }
    return same;
}

bool mount_tables_show_same_file(const struct mount_table *a, const struct mount_table *b,
                                 const char *path)
{
    size_t length = path_length_before_dot_dot(path);
    const struct mount *ours = mount_table_find(a, path, length);
    const struct mount *theirs = mount_table_find(b, path, length);

    if (!ours || !theirs)
        return ours == theirs && mount_table_id(a) == mount_table_id(b);

    char *our_path = mount_inner_path(ours, path);
    char *their_path = mount_inner_path(theirs, path);
    bool same = strcmp(our_path, their_path) == 0 && same_file_system(ours, theirs);
    free(our_path);
    free(their_path);
    return same;
}

static int check_options(const struct mount *mount, struct error *error)
{
    static const struct {
        const char *key;
        const char *start; /* of the values that libnfs can match */
    } needs[] = {{"vers", "3"}, {"sec", "sys"}, {"proto", "tcp"}, {"xprtsec", "none"}};
    int status = 0;

    /* The kernel spreads its reads over those addresses, and we would use only one. */
    if (strstr(mount->options, "remoteports="))
        return error_set(error, -EPROTONOSUPPORT,
                         "it is mounted with remoteports=, and libnfs would use only one address");
    for (size_t i = 0; !status && i < sizeof needs / sizeof *needs; i++) {
        char *value = find_option(mount, needs[i].key);

        if (value && strncmp(value, needs[i].start, strlen(needs[i].start)) != 0)
            status = error_set(error, -EPROTONOSUPPORT,
                               "it is mounted with %s=%s, and libnfs is used only with %s=%s",
                               needs[i].key, value, needs[i].key, needs[i].start);
        free(value);
    }
    return status;
}

static uint16_t find_port(const struct mount *mount, const char *key, uint16_t usual)
{
    char *value = find_option(mount, key);
    uint16_t port = value ? (uint16_t)strtoul(value, NULL, 10) : usual;

    free(value);
    return port;
}

int mount_export(const struct mount *mount, struct nfs_export *export, struct error *error)
{
    const char *colon = strstr(mount->origin, ":/");
    int status = check_options(mount, error);

    if (status)
        return status;
    if (!colon)
        return error_set(error, -EINVAL, "'%s' is not HOST:/EXPORT", mount->origin);

    int bracket = mount->origin[0] == '[';
    *export = (struct nfs_export){
        .host = alloc_printf("%.*s", (int)(colon - mount->origin) - 2 * bracket,
                             mount->origin + bracket),
        .address = find_option(mount, "addr"),
        .path = mount_inner_path(mount, mount->point),
        .nfs_port = find_port(mount, "port", NFS_STANDARD_PORT),
        /* mountd's UDP port can differ from its TCP port, so only a TCP port is used. */
        .mount_port =
            strstr(mount->options, "mountproto=tcp") ? find_port(mount, "mountport", 0) : 0,
    };
    return 0;
}
