#include "daemon/source/resolve/mount_match.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/common/alloc.h"
#include "proto/clock.h"
#include "proto/path.h"

/* Far more volumes than a pod has. A user can make any number in a namespace of their own. */
enum { MAX_MATCHES = 256 };

/* A directory may change between the two stat()s, so the first refusals are retried at once. */
enum { QUICK_TRIES = 4 };
static const double RETRY_SECONDS = 1;

char *mount_match_rebase(const char *path, const char *from, const char *to)
{
    const char *rest = from[1] || !path[1] ? path + strlen(from) : path;

    return alloc_printf("%s%s", to[1] || !*rest ? to : "", rest);
}

static uint64_t client_mount_at(const struct mount_table *client, const char *path, size_t length)
{
    const struct mount *mount = mount_table_find(client, path, length);

    return mount ? mount_hash(mount, mount->id) : 0;
}

/* Leaves out the mount's id, which changes when the daemon's container is replaced. */
static uint64_t daemon_mount_at(const struct router *router, const char *path, size_t length)
{
    const struct nfs_export *export = router_export(router, path, length);
    const struct mount *mount = mount_table_find(router_mounts(router), path, length);

    if (export)
        return map_hash(export->path, strlen(export->path),
                        map_hash(export->host, strlen(export->host), 0));
    return mount ? mount_hash(mount, 0) : 0;
}

struct mount_match *mount_matches_find(const struct mount_matches *matches,
                                       const struct mount_question *places)
{
    for (size_t i = 0; i < matches->count; i++)
        if (strcmp(matches->items[i].places.client_path, places->client_path) == 0 &&
            strcmp(matches->items[i].places.daemon_path, places->daemon_path) == 0)
            return &matches->items[i];
    return NULL;
}

void mount_matches_add(struct mount_matches *matches, const struct mount_match *match)
{
    if (matches->count == MAX_MATCHES || mount_matches_find(matches, &match->places))
        return;
    matches->items = alloc_grow(matches->items, matches->count, sizeof *match);

    struct mount_match *added = &matches->items[matches->count++];
    *added = *match;
    added->places.client_path = alloc_string(match->places.client_path);
    added->places.daemon_path = alloc_string(match->places.daemon_path);
}

void mount_matches_clear(struct mount_matches *matches)
{
    for (size_t i = 0; i < matches->count; i++) {
        free(matches->items[i].places.client_path);
        free(matches->items[i].places.daemon_path);
    }
    free(matches->items);
    *matches = (struct mount_matches){0};
}

/* Whether the places are in the mounts that suggested them, and are not known to be one already. */
static bool is_worth_asking(const struct mount_match *match, const struct router *router,
                            const struct mount_table *client)
{
    const char *theirs = match->places.client_path;
    const char *ours = match->places.daemon_path;

    return client_mount_at(client, theirs, strlen(theirs)) == match->client_mount &&
           daemon_mount_at(router, ours, strlen(ours)) == match->daemon_mount &&
           (strcmp(theirs, ours) != 0 || !router_shows_same_file(router, client, ours));
}

/*
 * A client's mount and the top of a source overlap if one is under the other in their file system.
 * Any two NFS mounts may be of one server, since a server can have many addresses.
 */
static void suggest(struct mount_matches *matches, const struct router *router,
                    const struct mount_table *client, const struct mount *theirs, const char *top)
{
    const struct nfs_export *export = router_export(router, top, strlen(top));
    const struct mount *ours =
        export ? NULL : mount_table_find(router_mounts(router), top, strlen(top));
    bool is_one_device = ours && strcmp(ours->device, theirs->device) == 0;

    if (!is_one_device &&
        (theirs->class != MOUNT_NFS || !(export || (ours && ours->class == MOUNT_NFS))))
        return;

    char *our_inner = ours ? mount_inner_path(ours, top) : alloc_string(export->path);
    char *their_inner = mount_inner_path(theirs, theirs->point);
    path_normalize(our_inner);

    const char *deeper = strlen(our_inner) > strlen(their_inner) ? our_inner : their_inner;
    if (path_is_under(deeper, our_inner) && path_is_under(deeper, their_inner)) {
        struct mount_match match = {
            .places = {mount_match_rebase(deeper, their_inner, theirs->point),
                       mount_match_rebase(deeper, our_inner, top), !is_one_device},
            .client_mount = mount_hash(theirs, theirs->id),
            .daemon_mount = daemon_mount_at(router, top, strlen(top)),
        };

        if (is_worth_asking(&match, router, client))
            mount_matches_add(matches, &match);
        free(match.places.client_path);
        free(match.places.daemon_path);
    }
    free(our_inner);
    free(their_inner);
}

void mount_matches_update(struct mount_matches *matches, const struct router *router,
                          const struct mount_table *client, const struct string_list *source_tops)
{
    struct mount_matches old = *matches;

    *matches = (struct mount_matches){0};
    for (size_t i = 0; i < old.count; i++)
        if (is_worth_asking(&old.items[i], router, client))
            mount_matches_add(matches, &old.items[i]);
    mount_matches_clear(&old);

    for (size_t i = 0; i < client->count; i++) {
        const struct mount *mount = &client->mounts[i];

        if (mount->class == MOUNT_PSEUDO ||
            mount_tables_show_same_file(router_mounts(router), client, mount->point))
            continue;
        for (size_t top = 0; top < source_tops->count; top++)
            suggest(matches, router, client, mount, source_tops->items[top]);
    }
}

struct mount_match *mount_matches_apply(const struct mount_matches *matches,
                                        const struct router *router,
                                        const struct mount_table *client, const char *path,
                                        size_t length, char **daemon_path)
{
    uint64_t client_mount = matches->count ? client_mount_at(client, path, length) : 0;
    struct mount_match *best = NULL;

    *daemon_path = NULL;
    for (size_t i = 0; i < matches->count; i++) {
        struct mount_match *match = &matches->items[i];

        if (match->client_mount != client_mount ||
            !path_is_under(path, match->places.client_path) ||
            (best && best->state == MOUNT_MATCH_CONFIRMED))
            continue;

        /* The daemon may have mounted something over a part of the directory. */
        char *ours = mount_match_rebase(path, match->places.client_path, match->places.daemon_path);
        if (daemon_mount_at(router, ours, path_length_before_dot_dot(ours)) !=
            match->daemon_mount) {
            free(ours);
            continue;
        }
        free(*daemon_path);
        *daemon_path = ours;
        best = match;
    }
    return best;
}

/* A directory may be searchable and not readable, so only `found->path` says that it was found. */
void mount_match_judge(struct mount_match *match, const struct file_version *stated,
                       const struct source_entry *found)
{
    const struct file_version *ours = &found->file.version;

    if (match->state == MOUNT_MATCH_CONFIRMED)
        return;
    if (found->path && strcmp(found->path, match->places.daemon_path) == 0 &&
        stated->id.inode == ours->id.inode &&
        (!match->places.needs_times ||
         (stated->mtime_ns == ours->mtime_ns && stated->ctime_ns == ours->ctime_ns))) {
        match->state = MOUNT_MATCH_CONFIRMED;
        match->inode = ours->id.inode;
        match->refusals = 0;
        return;
    }
    match->refusal = found->path ? -EXDEV : found->status;
    match->refused_at = clock_now();
    match->state =
        found->path && ++match->refusals < QUICK_TRIES ? MOUNT_MATCH_DUE : MOUNT_MATCH_REFUSED;
}

void mount_match_retry(struct mount_match *match)
{
    if (match->refusal == -EHOSTDOWN || clock_now() - match->refused_at > RETRY_SECONDS)
        match->state = MOUNT_MATCH_DUE;
}
