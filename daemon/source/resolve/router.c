#include "daemon/source/resolve/router.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/blocking_pool.h"
#include "daemon/common/alloc.h"
#include "proto/clock.h"
#include "proto/path.h"

/*
 * How long requests wait at start for realpath() of the prefixes. It is also the interval between
 * tries for a prefix that does not exist yet.
 */
static const double REALPATH_SECONDS = 1;

struct prefix {
    struct source_spec spec;
    char *real;         /* with links resolved, once that has worked */
    struct source *url; /* NULL for a directory */
    struct realpath_call *resolving;
};

/* realpath() of a prefix, which may hang. */
struct realpath_call {
    struct blocking_call blocking;
    struct router *router;
    struct prefix *prefix;
    char *path;
    char *real;
};

/* A source, with the prefix and the mount that it was made for. */
struct slot {
    struct map_link link;
    struct source *source;
    const struct prefix *prefix;
    char *mount;
    bool always_reported; /* even if nothing has been read from it */
};

struct router {
    const struct route_context *context;
    struct prefix *prefixes; /* none means every network mount */
    size_t prefix_count;

    void (*on_ready)(void *owner); /* NULL once called */
    void *owner;
    struct blocking_pool *realpath_pool;
    size_t realpaths_running;
    double realpaths_started_at;

    int mount_watch; /* polls as POLLPRI once after each change */
    bool mounts_changed;
    struct map slots_by_key;
    struct slot *last_slot; /* caches the last result, for `last_mount` */
    const struct mount *last_mount;

    /*
     * The sources' thread holds this to change the fields below, or a prefix's `real`. The loop
     * thread holds it to read them.
     */
    pthread_mutex_t lock;
    uint64_t changes; /* to the mounts, or to a prefix */
    struct mount_table *mounts;
    struct slot **slots;
    size_t slot_count;
};

static size_t match(const char *path, size_t length, const char *top)
{
    size_t size = top ? strlen(top) : 0;

    return size && size <= length && path_is_under(path, top) ? size : 0;
}

static const struct prefix *find_prefix(const struct router *router, const char *path,
                                        size_t length, size_t *top)
{
    const struct prefix *best = NULL;

    *top = 0;
    for (size_t i = 0; i < router->prefix_count; i++) {
        const struct prefix *prefix = &router->prefixes[i];
        size_t size = match(path, length, prefix->spec.prefix);

        if (!size)
            size = match(path, length, prefix->real);
        if (size > *top) {
            best = prefix;
            *top = size;
        }
    }
    return best;
}

static struct slot *add_slot(struct router *router, struct source *source,
                             const struct prefix *prefix, char *mount)
{
    struct slot *slot = alloc_one(struct slot);

    *slot = (struct slot){.source = source, .prefix = prefix, .mount = mount};
    map_insert(&router->slots_by_key, &slot->link,
               map_hash(mount, strlen(mount), (uintptr_t)prefix));
    pthread_mutex_lock(&router->lock);
    router->slots = alloc_grow(router->slots, router->slot_count, sizeof(struct slot *));
    router->slots[router->slot_count++] = slot;
    pthread_mutex_unlock(&router->lock);
    return slot;
}

static bool is_served(const struct router *router, const struct prefix *prefix,
                      const struct mount *mount)
{
    return router->prefix_count ? prefix != NULL : mount && mount->is_default_source;
}

static struct source *new_source(const struct router *router, const struct prefix *prefix,
                                 const struct mount *mount)
{
    const char *name = mount ? mount->point : "/";

    if (prefix && path_is_under(prefix->real ? prefix->real : prefix->spec.prefix, name))
        name = prefix->spec.prefix;
    return route_new_mount(router->context, name, mount, is_served(router, prefix, mount));
}

/*
 * The key does not include the mount's id. So when an automounter mounts a file system again, it
 * gets the same source as before.
 */
static struct slot *find_slot(struct router *router, const struct prefix *prefix,
                              const struct mount *mount)
{
    char *key = mount ? alloc_printf("%s %d %s %s %s", mount->device, mount->class, mount->root,
                                     mount->origin, mount->point)
                      : alloc_string("");
    uint64_t hash = map_hash(key, strlen(key), (uintptr_t)prefix);

    for (struct map_link *link = map_first(&router->slots_by_key, hash); link;
         link = map_next(link)) {
        struct slot *slot = container_of(link, struct slot, link);

        if (slot->prefix == prefix && strcmp(slot->mount, key) == 0) {
            free(key);
            return slot;
        }
    }
    return add_slot(router, new_source(router, prefix, mount), prefix, key);
}

struct source *router_find(struct router *router, const char *path, size_t length, size_t *top)
{
    const struct prefix *prefix = find_prefix(router, path, length, top);
    if (prefix && prefix->url)
        return prefix->url;

    const struct mount *mount = mount_table_find(router->mounts, path, length);
    if (!router->last_slot || router->last_slot->prefix != prefix || router->last_mount != mount) {
        router->last_slot = find_slot(router, prefix, mount);
        router->last_mount = mount;
    }
    *top = mount ? strlen(mount->point) : 1;
    return router->last_slot->source;
}

/* Reports show each prefix, and each network mount that is served. */
static void mark_reported_sources(struct router *router)
{
    struct slot **shown =
        alloc_zeroed(router->prefix_count + router->mounts->count + 1, sizeof(struct slot *));
    size_t count = 0;

    for (size_t i = 0; i < router->prefix_count; i++) {
        const struct prefix *prefix = &router->prefixes[i];
        const char *path = prefix->real ? prefix->real : prefix->spec.prefix;

        if (!prefix->url)
            shown[count++] =
                find_slot(router, prefix, mount_table_find(router->mounts, path, strlen(path)));
    }
    for (size_t i = 0; i < router->mounts->count; i++) {
        const struct mount *mount = &router->mounts->mounts[i];
        size_t length = strlen(mount->point);
        const struct prefix *prefix = find_prefix(router, mount->point, length, &(size_t){0});

        if (mount->is_default_source && (prefix ? !prefix->url : !router->prefix_count) &&
            mount_table_find(router->mounts, mount->point, length) == mount)
            shown[count++] = find_slot(router, prefix, mount);
    }

    pthread_mutex_lock(&router->lock);
    for (size_t i = 0; i < router->slot_count; i++)
        router->slots[i]->always_reported = !router->slots[i]->source->local;
    for (size_t i = 0; i < count; i++)
        shown[i]->always_reported = true;
    pthread_mutex_unlock(&router->lock);
    free((void *)shown);
}

void router_refresh(struct router *router)
{
    struct pollfd watch = {.fd = router->mount_watch, .events = POLLPRI};

    router->mounts_changed |= poll(&watch, 1, 0) > 0;
    struct mount_table *mounts = router->mounts_changed ? mount_table_read(getpid()) : NULL;
    if (!mounts)
        return;

    pthread_mutex_lock(&router->lock);
    mount_table_free(router->mounts);
    router->mounts = mounts;
    router->changes++;
    pthread_mutex_unlock(&router->lock);
    router->mounts_changed = false;
    router->last_slot = NULL;
    mark_reported_sources(router);
}

static void become_ready(struct router *router)
{
    void (*on_ready)(void *) = router->on_ready;

    router->on_ready = NULL;
    if (on_ready)
        on_ready(router->owner);
}

static void realpath_run(struct blocking_call *blocking)
{
    struct realpath_call *call = container_of(blocking, struct realpath_call, blocking);

    call->real = realpath(call->path, NULL);
}

static void realpath_done(struct blocking_call *blocking)
{
    struct realpath_call *call = container_of(blocking, struct realpath_call, blocking);
    struct router *router = call->router;

    call->prefix->resolving = NULL;
    if (call->real) {
        pthread_mutex_lock(&router->lock);
        call->prefix->real = alloc_string(call->real);
        router->changes++;
        pthread_mutex_unlock(&router->lock);
        mark_reported_sources(router);
    }
    if (--router->realpaths_running == 0)
        become_ready(router);
}

static void realpath_discard(struct blocking_call *blocking)
{
    struct realpath_call *call = container_of(blocking, struct realpath_call, blocking);

    free(call->path);
    free(call->real);
    free(call);
}

/*
 * A directory prefix is tried again until it exists. A URL's prefix need not exist, so it is tried
 * only once.
 */
static void resolve_prefixes(struct router *router, bool urls_too)
{
    router->realpaths_started_at = clock_now();
    for (size_t i = 0; i < router->prefix_count; i++) {
        struct prefix *prefix = &router->prefixes[i];

        if (prefix->real || prefix->resolving || (prefix->url && !urls_too))
            continue;
        prefix->resolving = alloc_one(struct realpath_call);
        *prefix->resolving = (struct realpath_call){
            .blocking = {.run = realpath_run, .done = realpath_done, .discard = realpath_discard},
            .router = router,
            .prefix = prefix,
            .path = alloc_string(prefix->spec.prefix),
        };
        router->realpaths_running++;
        blocking_pool_submit(router->realpath_pool, &prefix->resolving->blocking);
    }
}

void router_tick(struct router *router)
{
    bool first = router->realpaths_started_at == 0;
    bool due = clock_now() - router->realpaths_started_at >= REALPATH_SECONDS;

    if (first || due)
        resolve_prefixes(router, first);
    if (first ? !router->realpaths_running : due)
        become_ready(router);
    router_refresh(router);
    for (size_t i = 0; i < router->slot_count; i++)
        route_tick(router->slots[i]->source);
}

void router_stop(struct router *router)
{
    for (size_t i = 0; i < router->prefix_count; i++) {
        if (router->prefixes[i].resolving)
            blocking_pool_abandon(router->realpath_pool, &router->prefixes[i].resolving->blocking);
        router->prefixes[i].resolving = NULL;
    }
    for (size_t i = 0; i < router->slot_count; i++)
        route_stop(router->slots[i]->source);
    become_ready(router);
}

static int add_prefix(struct router *router, const char *text, struct error *error)
{
    struct prefix *prefix = &router->prefixes[router->prefix_count];
    int status = source_spec_parse(text, &prefix->spec, error);

    if (status)
        return status;
    router->prefix_count++;
    for (const struct prefix *other = router->prefixes; other < prefix; other++) {
        if (strcmp(other->spec.prefix, prefix->spec.prefix) != 0)
            continue;
        if (other->url || prefix->spec.export.host)
            return error_set(error, -EINVAL, "two sources have the prefix %s", other->spec.prefix);
        source_spec_clear(&router->prefixes[--router->prefix_count].spec);
        return 0;
    }
    if (prefix->spec.export.host) {
        prefix->url = route_new_url(router->context, prefix->spec.prefix, &prefix->spec.export);
        add_slot(router, prefix->url, prefix, alloc_string("url"));
    }
    return 0;
}

int router_new(const struct route_context *context, const struct sources_options *options,
               void (*on_ready)(void *owner), void *owner, struct router **router,
               struct error *error)
{
    struct router *new = alloc_one(struct router);
    int status = 0;

    new->context = context;
    new->on_ready = on_ready;
    new->owner = owner;
    new->prefixes = alloc_zeroed(options->spec_count + 1, sizeof *new->prefixes);
    new->realpath_pool =
        blocking_pool_new("fc-prefix", (unsigned)options->spec_count, context->inbox);
    pthread_mutex_init(&new->lock, NULL);
    new->mount_watch = open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
    new->mounts = new->mount_watch < 0 ? NULL : mount_table_read(getpid());
    if (!new->mounts) {
        status = error_from_errno(error, "cannot read /proc/self/mountinfo");
        router_free(new);
        return status;
    }
    for (size_t i = 0; !status && i < options->spec_count; i++)
        status = add_prefix(new, options->specs[i], error);
    if (status) {
        router_free(new);
        return status;
    }
    mark_reported_sources(new);
    *router = new;
    return 0;
}

void router_free(struct router *router)
{
    if (!router)
        return;
    for (size_t i = 0; i < router->slot_count; i++) {
        struct slot *slot = router->slots[i];

        map_remove(&router->slots_by_key, &slot->link);
        route_free(slot->source);
        free(slot->mount);
        free(slot);
    }
    for (size_t i = 0; i < router->prefix_count; i++) {
        source_spec_clear(&router->prefixes[i].spec);
        free(router->prefixes[i].real);
    }
    if (router->mount_watch >= 0)
        close(router->mount_watch);
    blocking_pool_free(router->realpath_pool);
    mount_table_free(router->mounts);
    free((void *)router->slots);
    free(router->prefixes);
    free(router);
}

bool router_report(struct router *router, size_t position, struct source_report *report)
{
    struct source *found = NULL;

    pthread_mutex_lock(&router->lock);
    for (size_t i = 0; !found && i < router->slot_count; i++) {
        const struct slot *slot = router->slots[i];

        if ((slot->always_reported || slot->source->health.bytes) && position-- == 0)
            found = slot->source;
    }
    pthread_mutex_unlock(&router->lock);
    if (found)
        route_report(found, report);
    return found;
}

void router_lock(struct router *router)
{
    pthread_mutex_lock(&router->lock);
}

void router_unlock(struct router *router)
{
    pthread_mutex_unlock(&router->lock);
}

uint64_t router_revision(const struct router *router)
{
    return router->changes + 1;
}

const struct mount_table *router_mounts(const struct router *router)
{
    return router->mounts;
}

bool router_serves(const struct router *router, const char *path)
{
    size_t length = strlen(path);

    return is_served(router, find_prefix(router, path, length, &(size_t){0}),
                     mount_table_find(router->mounts, path, length));
}

struct string_list router_source_tops(const struct router *router)
{
    struct string_list tops = {0};

    for (const struct prefix *prefix = router->prefixes;
         prefix < router->prefixes + router->prefix_count; prefix++)
        string_list_add(&tops, prefix->real && !prefix->url ? prefix->real : prefix->spec.prefix);
    for (size_t i = 0; i < router->mounts->count; i++) {
        const char *point = router->mounts->mounts[i].point;

        if (router_serves(router, point) && !router_export(router, point, strlen(point)))
            string_list_add(&tops, point);
    }
    return tops;
}

const struct nfs_export *router_export(const struct router *router, const char *path, size_t length)
{
    const struct prefix *prefix = find_prefix(router, path, length, &(size_t){0});

    return prefix && prefix->url ? &prefix->url->export : NULL;
}

bool router_shows_same_file(const struct router *router, const struct mount_table *theirs,
                            const char *path)
{
    return router_export(router, path, path_length_before_dot_dot(path)) ||
           mount_tables_show_same_file(router->mounts, theirs, path);
}
