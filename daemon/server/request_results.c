/* WIRE_CLAIM, WIRE_STORE and WIRE_RELEASE. cache/results/decoding.h does the work. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/results/decoding.h"
#include "daemon/common/alloc.h"
#include "daemon/server/requests.h"
#include "proto/result_name.h"

static struct decoding *decoding_for(struct peer *peer)
{
    if (!peer->decoding) {
        peer->decoding = alloc_one(struct decoding);
        peer->decoding->client = peer->client;
        peer->decoding->scheduler = &peer->cache->scheduler;
        peer->decoding->sweeps = &peer->cache->sweeps;
        peer->decoding->claims = &peer->cache->claims;
        peer->decoding->owner = peer;
    }
    return peer->decoding;
}

/* The name after the first `head_size` bytes of the request. If it is bad, this replies. */
static const char *take_name(struct peer *peer, size_t head_size)
{
    const char *name = peer->header.size > head_size ? peer->body + head_size : "";

    if (result_name_tag(name) && peer_name_is_valid(name) &&
        head_size + strlen(name) < peer->header.size)
        return name;
    peer_refuse(peer, -EPROTO, "this request needs the name of a result");
    return NULL;
}

static void reply_to_claim(struct decoding *decoding)
{
    struct peer *peer = decoding->owner;

    if (decoding->error.code) {
        peer_fail(peer, &decoding->error);
        return;
    }
    peer_append(peer, &(struct wire_claimed){decoding->state}, sizeof(struct wire_claimed));
    peer_reply(peer);
}

void request_claim(struct peer *peer)
{
    const struct wire_claim *head = (const void *)peer->body;
    const char *name = take_name(peer, sizeof *head);

    if (name)
        decoding_claim(decoding_for(peer), name, head->flags & WIRE_CLAIM_WAIT, reply_to_claim);
}

static void reply_to_store(struct decoding *decoding)
{
    struct peer *peer = decoding->owner;
    struct table *table = decoding->parse.result.table;

    if (decoding->error.code) {
        free(table);
        peer_fail(peer, &decoding->error);
        return;
    }
    if (table) {
        peer_append(peer, &decoding->stored, sizeof decoding->stored);
        if (decoding->stored.outcome <= WIRE_STORE_NOT_IN_RAM)
            peer_append(peer, table, table->size);
        free(table);
        state_save_if_due(&peer->cache->state);
    }
    peer_reply(peer);
}

void request_store(struct peer *peer)
{
    const struct wire_store *head = (const void *)peer->body;
    const char *name = take_name(peer, sizeof *head);
    struct error error;

    if (!name)
        return;

    const char *piece = name + strlen(name) + 1;
    size_t size = (size_t)(peer->body + peer->header.size - piece);
    if (decoding_check_piece(decoding_for(peer), head, size, &error) < 0)
        peer_fail(peer, &error);
    else
        decoding_store(peer->decoding, name, head, piece, size, reply_to_store);
}

void request_release(struct peer *peer)
{
    decoding_release(decoding_for(peer));
    peer_reply(peer);
}
