/*
 * One connection's part in making results: its claim, and the result that it is sending. It serves
 * one request at a time.
 *
 * Storing a result takes these steps. The daemon never runs a decoder, and trusts none of the
 * bytes.
 *
 * 1. The pieces are copied into an upload, which is then parsed like any file.
 * 2. The source is asked whether the version that was decoded is still current.
 * 3. Unless another result came first, the result is filled from the upload.
 * 4. It is copied to the disk tier, if there is one, even if RAM had no room.
 */
#pragma once

#include "daemon/cache/fill/fill.h"
#include "daemon/cache/freshness/decode_watch.h"
#include "daemon/cache/freshness/lookup.h"
#include "daemon/cache/io/upload.h"
#include "daemon/cache/results/claim.h"
#include "proto/wire.h"

struct decoding {
    /* Borrowed. The owner sets these. */
    struct client *client;
    struct fill_scheduler *scheduler;
    struct sweeps *sweeps;
    struct claims *claims;
    void *owner;

    /* The outcome of a request, while its `done` runs. */
    struct error error; /* code 0 after a success */
    enum wire_claim_state state;
    struct wire_stored stored;

    /* Between requests. */
    struct claim *claim;
    struct upload *upload; /* not NULL while more pieces are expected */

    /* For one request. */
    void (*done)(struct decoding *decoding);
    char *path; /* of the source */
    const char *tag;
    bool may_wait;
    struct file_version decoded_version;
    struct lookup lookup;
    struct decode_watch watch;
    struct parse parse;
    struct heap_claim table_claim;
    struct fill_waiter waiter;
    struct file_access result;
};

/*
 * Each of these two starts a request for a valid result's name. Their arguments must last until
 * `done` runs, which is never inside the call. `done` may free the decoding.
 */
void decoding_claim(struct decoding *decoding, const char *name, bool may_wait,
                    void (*done)(struct decoding *decoding));

/*
 * The piece must be one that decoding_check_piece() accepts. After the last piece, `done` may take
 * the table in `parse.result`, and must free it otherwise.
 */
void decoding_store(struct decoding *decoding, const char *name, const struct wire_store *head,
                    const void *piece, size_t size, void (*done)(struct decoding *decoding));

/* Whether this piece starts a result that is not too large, or is the next one of the upload. */
int decoding_check_piece(const struct decoding *decoding, const struct wire_store *head,
                         size_t size, struct error *error);

/* Ends the claim, and discards an unfinished upload. Call it when no request is in flight. */
void decoding_release(struct decoding *decoding);
