#include "daemon/cache/results/decoding.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/catalog/client.h"
#include "daemon/cache/catalog/dataset.h"
#include "daemon/cache/catalog/result.h"
#include "daemon/cache/catalog/result_path.h"
#include "daemon/cache/fill/spill.h"
#include "daemon/common/alloc.h"
#include "proto/result_name.h"
#include "proto/units.h"

static struct decoding *decoding_of(struct task *task)
{
    return container_of(task, struct decoding, waiter.waiter.task);
}

/* The waiter, set to call `done` next. */
static struct waiter *then(struct decoding *decoding, void (*done)(struct task *task))
{
    decoding->waiter = (struct fill_waiter){.waiter.task.done = done, .priority = PRIORITY_URGENT};
    return &decoding->waiter.waiter;
}

static const struct file_access *source_of(const struct decoding *decoding)
{
    return &decoding->lookup.results->access;
}

static void begin(struct decoding *decoding, const char *name,
                  void (*done)(struct decoding *decoding))
{
    decoding->done = done;
    decoding->error.code = 0;
    decoding->path = result_path_source(name);
    decoding->tag = result_name_tag(name);
}

static void finish(struct decoding *decoding)
{
    lookup_clear(&decoding->lookup);
    file_access_clear(&decoding->result);
    heap_claim_release(&decoding->table_claim);
    free(decoding->path);
    decoding->done(decoding);
}

static void drop_upload(struct decoding *decoding)
{
    upload_unref(decoding->upload);
    decoding->upload = NULL;
}

void decoding_release(struct decoding *decoding)
{
    drop_upload(decoding);
    claim_free(decoding->claim);
    decoding->claim = NULL;
}

/* `reason` may be NULL. */
static void fail(struct decoding *decoding, int status, const char *reason)
{
    error_set(&decoding->error, status, "%s", reason ? reason : error_meaning(status));
    drop_upload(decoding);
    finish(decoding);
}

static void look_up_source(struct decoding *decoding, bool check,
                           void (*done)(struct lookup *lookup))
{
    lookup_clear(&decoding->lookup);
    decoding->lookup = (struct lookup){
        .as = decoding->client->principal,
        .paths = (const char *const *)&decoding->path,
        .count = 1,
        .check = check,
        .done = done,
    };
    lookup_start(decoding->sweeps, &decoding->lookup);
}

/* Fails the request and returns false if the source cannot be read. */
static bool check_source(struct decoding *decoding)
{
    const struct lookup_result *found = decoding->lookup.results;
    const char *reason = found->reason;
    int status = found->status ? found->status : result_check_scope(found->access.as, &reason);

    if (status < 0)
        fail(decoding, status, reason);
    return status == 0;
}

static void watch_source(struct decoding *decoding, void (*done)(struct task *task))
{
    decode_watch_start(&decoding->watch, decoding->scheduler->rechecks, source_of(decoding),
                       then(decoding, done));
}

/* Claiming. */

static void answer_claim(struct decoding *decoding, enum wire_claim_state state)
{
    decoding->state = state;
    finish(decoding);
}

static void on_watched_for_claim(struct task *task)
{
    struct decoding *decoding = decoding_of(task);
    int status = decoding->waiter.waiter.status;

    if (status < 0) {
        decoding_release(decoding);
        fail(decoding, status, NULL);
    } else {
        answer_claim(decoding, WIRE_CLAIM_GRANTED);
    }
}

static void on_found_for_claim(struct lookup *lookup);

static void on_other_claim_woke(struct task *task)
{
    struct decoding *decoding = decoding_of(task);

    if (decoding->waiter.waiter.status < 0)
        answer_claim(decoding, WIRE_CLAIM_BUSY);
    else
        look_up_source(decoding, false, on_found_for_claim);
}

static void on_found_for_claim(struct lookup *lookup)
{
    struct decoding *decoding = container_of(lookup, struct decoding, lookup);
    const struct file_access *source = source_of(decoding);

    if (!check_source(decoding))
        return;

    struct file_id id = result_id(source->file, source->as, decoding->tag);
    struct claim *other = claim_find(decoding->claims, &id);
    if (file_is_dropped(source->file)) {
        look_up_source(decoding, false, on_found_for_claim);
    } else if (other && decoding->may_wait) {
        claim_wait(other, then(decoding, on_other_claim_woke));
    } else if (other) {
        answer_claim(decoding, WIRE_CLAIM_BUSY);
    } else if (result_open(source, decoding->tag)) {
        answer_claim(decoding, WIRE_CLAIM_DONE);
    } else {
        decoding->claim = claim_new(decoding->claims, &id, source->file);
        watch_source(decoding, on_watched_for_claim);
    }
}

void decoding_claim(struct decoding *decoding, const char *name, bool may_wait,
                    void (*done)(struct decoding *decoding))
{
    decoding_release(decoding);
    begin(decoding, name, done);
    decoding->may_wait = may_wait;
    look_up_source(decoding, false, on_found_for_claim);
}

/* Storing. */

static void answer_store(struct decoding *decoding, enum wire_store_outcome outcome)
{
    decoding->stored.outcome = outcome;
    if (outcome == WIRE_STORE_STALE)
        drop_upload(decoding);
    else
        decoding_release(decoding);
    finish(decoding);
}

static void on_spilled(struct task *task)
{
    struct decoding *decoding = decoding_of(task);
    struct file *file = decoding->result.file;

    file->result->upload = NULL;
    result_drop_if_lost(file);
    if (!file_is_dropped(file))
        claim_end(claim_find(decoding->claims, &file->at.version.id));
    answer_store(decoding, file->segment ? WIRE_STORE_IN_RAM : WIRE_STORE_NOT_IN_RAM);
}

static void on_filled(struct task *task)
{
    struct decoding *decoding = decoding_of(task);
    const struct file *file = decoding->result.file;

    if (file->segment)
        claim_end(claim_find(decoding->claims, &file->at.version.id));
    then(decoding, on_spilled);
    spill_request(decoding->scheduler->spills, &decoding->result, &decoding->waiter);
}

static void add_result(struct decoding *decoding)
{
    const struct file_access *source = source_of(decoding);
    const struct upload *upload = decoding->upload;

    decoding->stored.version =
        result_version(source->file, source->as, decoding->tag, upload->size, upload->checksum);

    struct file *file = result_new(source, decoding->tag, &decoding->stored.version, NULL);
    file->result->upload = decoding->upload;
    file_set_table_size(file, decoding->parse.result.table->size);
    decoding->result = result_access(source, file);
    client_touch(decoding->client, file->dataset->mark);
    client_count_miss(decoding->client);
    then(decoding, on_filled);
    fill_request(decoding->scheduler, &decoding->result, &decoding->waiter);
}

/* A recheck may have found that the source's bytes changed after the claim, but not its version. */
static bool is_stale(const struct decoding *decoding)
{
    const struct file *claimed = decoding->claim ? decoding->claim->source : NULL;

    return !file_version_equal(&source_of(decoding)->file->at.version,
                               &decoding->decoded_version) ||
           (claimed && claimed->was_outdated &&
            file_version_equal(&claimed->at.version, &decoding->decoded_version));
}

static void refuse_stale(struct decoding *decoding)
{
    struct claim *claim = decoding->claim;

    /* The client may decode the current version under the same claim. */
    if (claim) {
        file_unref(claim->source);
        claim->source = file_ref(source_of(decoding)->file);
    }
    answer_store(decoding, WIRE_STORE_STALE);
}

static void on_found_for_store(struct lookup *lookup);

static void on_watched_for_store(struct task *task)
{
    struct decoding *decoding = decoding_of(task);
    const struct file_access *source = source_of(decoding);
    int status = decoding->waiter.waiter.status;

    if (is_stale(decoding) || source->file->was_outdated)
        refuse_stale(decoding);
    else if (status < 0)
        fail(decoding, status, NULL);
    else if (file_is_dropped(source->file))
        look_up_source(decoding, true, on_found_for_store);
    else if (result_open(source, decoding->tag))
        answer_store(decoding, WIRE_STORE_EXISTS);
    else
        add_result(decoding);
}

static void on_found_for_store(struct lookup *lookup)
{
    struct decoding *decoding = container_of(lookup, struct decoding, lookup);

    if (check_source(decoding))
        watch_source(decoding, on_watched_for_store);
}

static void on_parsed(struct parse *parse)
{
    struct decoding *decoding = container_of(parse, struct decoding, parse);
    const struct table *table = parse->result.table;

    heap_claim_keep(&parse->claim, table ? table->size : 0, &decoding->table_claim);
    heap_claim_release(&parse->claim);
    if (!table || table->format == TABLE_NO_MEMORY)
        fail(decoding, -ENOMEM, "the daemon has no memory to parse the result");
    else if (table->refusal)
        fail(decoding, -EBADMSG, table_at(table, table->refusal));
    else
        look_up_source(decoding, true, on_found_for_store);
}

static void on_appended(struct task *task)
{
    struct decoding *decoding = decoding_of(task);
    const struct upload *upload = decoding->upload;

    if (decoding->waiter.waiter.status < 0) {
        fail(decoding, -EHOSTDOWN, "the daemon has no memory for the result at the moment");
    } else if (upload->received < upload->size) {
        finish(decoding);
    } else {
        decoding->parse = (struct parse){.done = on_parsed, .priority = PRIORITY_URGENT};
        parse_whole(decoding->scheduler->io, &decoding->parse, upload->bytes, upload->size);
    }
}

int decoding_check_piece(const struct decoding *decoding, const struct wire_store *head,
                         size_t size, struct error *error)
{
    const struct upload *upload = decoding->upload;
    uint64_t limit = heap_budget_largest_claim(&decoding->scheduler->io->heap);

    if (!head->offset && head->size > limit)
        return error_set(error, -EFBIG, "the result has %s, and the daemon has memory to parse %s",
                         units_size(head->size).text, units_size(limit).text);
    if (head->offset && (!upload || head->size != upload->size || head->offset != upload->received))
        return error_set(error, -EPROTO, "the pieces of a result must come in order");
    if (size != MIN(head->size - head->offset, WIRE_STORE_PIECE))
        return error_set(error, -EPROTO, "a piece has %d bytes, or all that are left",
                         WIRE_STORE_PIECE);
    return 0;
}

void decoding_store(struct decoding *decoding, const char *name, const struct wire_store *head,
                    const void *piece, size_t size, void (*done)(struct decoding *decoding))
{
    begin(decoding, name, done);
    decoding->decoded_version = head->source;
    decoding->stored = (struct wire_stored){0};
    decoding->parse.result.table = NULL;
    if (!head->offset) {
        drop_upload(decoding);
        decoding->upload = upload_new(decoding->scheduler->io, head->size);
    }
    upload_append(decoding->upload, piece, size, then(decoding, on_appended));
}
