#include "client/read/file.h"

#include <errno.h>
#include <stdlib.h>

#include "client/connection/request.h"
#include "client/connection/session.h"
#include "proto/segment.h"

enum {
    OPEN_BATCH = 256, /* limited, because the reply may hold a large table for each file */
    TRIES_TO_MAP = 3,
    MAP_BATCH = WIRE_MAX_FDS / 2, /* a standalone segment comes as two fds */
};

const struct record *file_record_at(const struct place *place)
{
    return (const struct record *)(place->mapping->base + location_offset(place->location));
}

void file_attach_mapping(struct file *file)
{
    struct mapping *mapping = file->place.mapping;
    const struct record *record = file_record_at(&file->place);

    file->version = &record->version;
    file->bytes = mapping->bytes ? mapping->bytes : mapping->base + record->bytes_offset;
    file->table = (const struct table *)(mapping->base + record->table_offset);
    mapping_touch(mapping, record->table_offset + file->table->size);
    /*
     * Drop the saved description. It may be of an older version, and would be used after an
     * eviction.
     */
    if (atomic_load_explicit(&file->name->saved, memory_order_relaxed))
        name_save_description(file->name, NULL);
}

void file_attach_description(struct file *file, struct description *description)
{
    file->description = description;
    file->version = &description->version;
    file->table = description->table;
    file->bytes = description->bytes;
}

static int attach_unparsed(struct file *file, const struct file_version *version, struct call *call)
{
    static const struct {
        struct table table;
        char refusal[32];
    } unparsed = {{.size = sizeof unparsed, .refusal = sizeof(struct table)},
                  "it was opened for its bytes"};
    struct description *description = description_new(version, &unparsed, sizeof unparsed);

    if (!description)
        return call_out_of_memory(call);
    file_attach_description(file, description);
    file->no_fill = true;
    return 0;
}

static bool find(struct file *file, bool even_if_old)
{
    mapping_table_find(&file->name->hash, &file->place, 1, even_if_old);
    if (file->place.mapping)
        file_attach_mapping(file);
    return file->place.mapping;
}

bool file_find(struct file *file)
{
    return find(file, false);
}

bool file_find_after_renewal(struct file *file, struct call *call)
{
    struct session_peer peer;

    if (file_find(file))
        return true;
    if (mapping_table_is_current())
        return false;
    session_renew(&peer, call);
    return find(file, !(call->flags & FC_NO_WAIT));
}

const struct file_attributes *file_attributes(const struct file *file)
{
    if (!file->place.mapping)
        return NULL;
    return record_attributes(file_record_at(&file->place), location_offset(file->place.location));
}

void file_close(struct file *file)
{
    mapping_release(file->place.mapping);
    description_release(file->description);
    free(file->failure_text);
    *file = (struct file){.name = file->name, .lost = file->lost};
}

int file_count_lost_version(struct file *file, const struct file_version *version,
                            struct call *call)
{
    call->subject = file->name->path;
    return call_count_lost_version(call, &file->lost, version->size, version->mtime_ns);
}

int file_report_failure(const struct file *file, struct call *call)
{
    call->subject = file->name->path;
    return error_set(&call->error, file->failure, "%s",
                     file->failure_text ? file->failure_text : strerror(-file->failure));
}

const char *file_format(const struct file *file)
{
    static const char *const names[] = {
        [TABLE_UNKNOWN] = "unknown",         [TABLE_NPY] = "npy",       [TABLE_NPZ] = "npz",
        [TABLE_SAFETENSORS] = "safetensors", [TABLE_PICKLE] = "pickle", [TABLE_TORCH] = "torch",
    };
    uint32_t format = file->table->format;

    return names[format < sizeof names / sizeof *names ? format : TABLE_UNKNOWN];
}

static bool is_open_or_failed(const struct file *file)
{
    return file->table || file->failure;
}

static int take_answer(struct file *file, const struct wire_opened *opened, const char *rest,
                       uint64_t instance, struct call *call)
{
    file->missed = true;
    if (opened->status == -ESTALE && file_count_lost_version(file, &opened->version, call) < 0) {
        file->failure = call->error.code;
        file->failure_text = strdup(call->error.text);
        name_save_description(file->name, NULL);
    } else if (opened->status < 0) {
        file->failure = opened->status;
        file->failure_text = opened->size ? strndup(rest, opened->size) : NULL;
        name_save_description(file->name, NULL);
    } else if (opened->location) {
        file->place = (struct place){.instance = instance, .location = opened->location};
    } else if (!opened->size) {
        return attach_unparsed(file, &opened->version, call);
    } else {
        if (opened->size < sizeof(struct table))
            return request_malformed(call);

        struct description *description = description_new(&opened->version, rest, opened->size);
        if (!description)
            return call_out_of_memory(call);
        file_attach_description(file, description);
        name_save_description(file->name, description);
    }
    return 0;
}

static int take_answers(struct file **files, size_t count, const struct request *request,
                        struct call *call)
{
    const char *at = request->reply.body;
    const char *end = at + request->reply.size;
    int status = 0;

    for (size_t i = 0; i < count && status == 0; i++) {
        struct wire_opened opened;

        if ((size_t)(end - at) < sizeof opened)
            return request_malformed(call);
        memcpy(&opened, at, sizeof opened);
        at += sizeof opened;
        if ((size_t)(end - at) < opened.size)
            return request_malformed(call);
        status = take_answer(files[i], &opened, at, request->link->instance, call);
        at += opened.size;
    }
    return status;
}

static bool has_result(struct file **files, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (name_is_result(files[i]->name))
            return true;
    return false;
}

static int ask_batch(struct file **files, size_t count, uint32_t wire_flags, struct call *call)
{
    struct wire_open head = {.flags = wire_flags, .count = (uint32_t)count};
    size_t size = sizeof head;

    for (size_t i = 0; i < count; i++)
        size += strlen(files[i]->name->key) + 1;

    char *body = malloc(size);
    if (!body)
        return call_out_of_memory(call);
    char *at = mempcpy(body, &head, sizeof head);
    for (size_t i = 0; i < count; i++)
        at = stpcpy(at, files[i]->name->key) + 1;

    struct request request = {.type = WIRE_OPEN, .body = body, .size = size};
    call->subject = files[0]->name->path;
    int status = request_run(&request, call);
    if (status == 0)
        status = take_answers(files, count, &request, call);
    else if (status == -EPROTO && has_result(files, count))
        status = request_lacks_results(call); /* it took the name for a malformed path */
    request_finish(&request);
    free(body);
    return status;
}

/* Asks the daemon to open each file whose location is not known. */
static int ask(struct file **files, size_t count, uint32_t wire_flags, struct call *call)
{
    struct file *batch[OPEN_BATCH];
    size_t next = 0;
    int status = 0;

    while (next < count && status == 0) {
        size_t size = 0;

        for (; next < count && size < OPEN_BATCH; next++)
            if (!files[next]->place.location)
                batch[size++] = files[next];
        if (size)
            status = ask_batch(batch, size, wire_flags, call);
        if (next < count)
            call_progress(call);
    }
    return status;
}

/* True if the file has a location, in a segment that is not mapped. */
static bool lacks_segment(struct file *file)
{
    if (file->table || !file->place.location)
        return false;
    mapping_table_hold(&file->place);
    if (file->place.mapping)
        file_attach_mapping(file);
    return !file->place.mapping;
}

static int map_batch(const uint32_t *ids, size_t count, struct call *call)
{
    struct request request;

    int status = request_segments(&request, ids, count, call);
    if (status == 0)
        status = session_map(request.link->instance, (struct wire_segment *)request.reply.body,
                             request.link, call);
    request_finish(&request);
    return status;
}

/*
 * Maps the segment of each file that has a location. If the segment is gone, the location is
 * cleared.
 */
static int map(struct file **files, size_t count, struct call *call)
{
    for (size_t next = 0; next < count;) {
        uint32_t ids[MAP_BATCH];
        size_t id_count = 0;
        size_t first = next;

        for (; next < count && id_count < MAP_BATCH; next++) {
            if (!lacks_segment(files[next]))
                continue;

            size_t known = 0;
            ids[id_count] = location_segment(files[next]->place.location);
            while (ids[known] != ids[id_count])
                known++;
            id_count += known == id_count;
            call->subject = files[next]->name->path;
        }

        int status = id_count ? map_batch(ids, id_count, call) : 0;
        if (status < 0)
            return status;
        for (size_t i = first; i < next; i++)
            if (lacks_segment(files[i]))
                files[i]->place.location = 0;
    }
    return 0;
}

static uint32_t wire_flags_of(unsigned flags, unsigned tries)
{
    return WIRE_OPEN_MAPS_STANDALONE | (flags & FC_WHOLE ? WIRE_OPEN_WHOLE : 0) |
           (flags & FC_CHECK ? WIRE_OPEN_CHECK : 0) | (flags & FILE_PEEK ? WIRE_OPEN_PEEK : 0) |
           (flags & FILE_NO_FILL ? WIRE_OPEN_NO_FILL : 0) |
           (tries >= TRIES_TO_MAP ? WIRE_OPEN_COPY : 0);
}

/*
 * Retries until each file is open or has failed. It overwrites the array. No name may appear twice.
 */
static int open_with_retries(struct file **files, size_t count, unsigned flags, struct call *call)
{
    for (unsigned tries = 0; count;) {
        bool away = false;
        bool vanished = false;
        size_t left = 0;

        int status = ask(files, count, wire_flags_of(flags, tries), call);
        if (status == 0)
            status = map(files, count, call);
        if (status < 0 || flags & FILE_PEEK)
            return status;

        for (size_t i = 0; i < count; i++) {
            struct file *file = files[i];

            vanished |= !is_open_or_failed(file);
            if (file->failure == -EHOSTDOWN || file->failure == -ESTALE) {
                away = true;
                file_report_failure(file, call);
                file_close(file);
            }
            if (!is_open_or_failed(file))
                files[left++] = file;
        }
        if (vanished && ++tries > TRIES_TO_MAP)
            return request_malformed(call);
        if (left < count)
            call_progress(call);
        status = away ? call_pause(call) : 0;
        if (status < 0)
            return status;
        count = left;
    }
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    const struct name *first = (*(struct file *const *)a)->name;
    const struct name *second = (*(struct file *const *)b)->name;

    return (first > second) - (first < second);
}

void file_share(struct file *file, const struct file *original)
{
    struct name *name = file->name;

    *file = *original;
    file->name = name;
    file->failure_text = original->failure_text ? strdup(original->failure_text) : NULL;
    if (file->place.mapping)
        mapping_hold(file->place.mapping);
    if (file->description)
        file->description->references++;
}

/* A batch may contain the same clip many times. The daemon is asked once for each name. */
static int open_each_name_once(struct file *files, size_t count, unsigned flags, struct call *call)
{
    struct file **waiting = (struct file **)reallocarray(NULL, count, 2 * sizeof(struct file *));
    size_t waiting_count = 0;
    size_t distinct_count = 0;

    if (!waiting)
        return call_out_of_memory(call);
    for (size_t i = 0; i < count; i++)
        if (!is_open_or_failed(&files[i]))
            waiting[waiting_count++] = &files[i];
    qsort((void *)waiting, waiting_count, sizeof(struct file *), compare_names);

    struct file **distinct = waiting + count;
    for (size_t i = 0; i < waiting_count; i++)
        if (i == 0 || waiting[i]->name != waiting[i - 1]->name)
            distinct[distinct_count++] = waiting[i];

    int status = open_with_retries(distinct, distinct_count, flags, call);
    for (size_t i = 1; i < waiting_count; i++)
        if (waiting[i]->name == waiting[i - 1]->name)
            file_share(waiting[i], waiting[i - 1]);
    free((void *)waiting);
    return status;
}

static void open_without_asking(struct file *file, unsigned flags, bool even_if_old)
{
    file->place = (struct place){0};
    if (flags & FC_CHECK || find(file, even_if_old) || file->place.location)
        return;

    struct description *description =
        (flags & (FILE_REUSE_DESCRIPTION | FC_WHOLE)) == FILE_REUSE_DESCRIPTION
            ? name_saved_description(file->name)
            : NULL;
    if (description) {
        file_attach_description(file, description);
        file->unverified = true;
    }
}

int file_open_many(struct file *files, size_t count, unsigned flags, struct call *call)
{
    struct session_peer peer;
    bool all_done = true;

    /*
     * Ignore a failure here. A hit can use the old index, and a miss will try again and report it.
     */
    if (!mapping_table_is_current())
        session_renew(&peer, call);
    for (size_t i = 0; i < count; i++) {
        if (!is_open_or_failed(&files[i]))
            open_without_asking(&files[i], flags, !(call->flags & FC_NO_WAIT));
        all_done &= is_open_or_failed(&files[i]);
    }
    return all_done ? 0 : open_each_name_once(files, count, flags, call);
}

int file_open(struct file *file, unsigned flags, struct call *call)
{
    if (!(flags & FC_CHECK) && file_find(file))
        return 0;

    int status = file_open_many(file, 1, flags, call);
    file->checked = flags & FC_CHECK;
    return status == 0 && file->failure ? file_report_failure(file, call) : status;
}

int file_recheck(struct file *file, int failure, struct call *call)
{
    if (failure != -EBADMSG || file->checked)
        return failure;
    file_close(file);
    return file_open(file, FC_CHECK | (call->flags & FC_WHOLE), call);
}
