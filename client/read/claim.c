#include "client/read/claim.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/connection/request.h"

static const double RELEASE_SECONDS = 1;

/* The bytes of a result, on their way to the daemon. */
struct upload {
    struct wire_store head;
    const char *bytes;
    uint64_t most_sent; /* by any attempt, so that repeating one does not restart the timeout */
    char *message;      /* has room for the largest piece */
};

static int ask(struct claim *claim, bool wait, struct call *call)
{
    struct {
        struct wire_claim head;
        char name[PATH_MAX];
    } body = {.head.flags = wait ? WIRE_CLAIM_WAIT : 0};
    char *end = stpcpy(body.name, claim->name->key) + 1;
    struct request request = {
        .type = WIRE_CLAIM, .body = &body, .size = (size_t)(end - (char *)&body)};
    struct wire_claimed answer;

    int status = request_run(&request, call);
    if (status < 0)
        return status == -EOPNOTSUPP ? request_lacks_results(call) : status;
    if (request.reply.size == sizeof answer) {
        memcpy(&answer, request.reply.body, sizeof answer);
        claim->state = answer.state;
    }
    if (request.reply.size != sizeof answer || claim->state > WIRE_CLAIM_BUSY) {
        status = request_malformed(call);
    } else if (claim->state == WIRE_CLAIM_GRANTED) {
        claim->link = request.link;
        request.link = NULL;
    }
    request_finish(&request);
    return status;
}

int claim_acquire(struct claim *claim, bool wait, struct call *call)
{
    call->subject = claim->name->path;
    for (;;) {
        int status = ask(claim, wait, call);

        if (status < 0 || !wait || claim->state != WIRE_CLAIM_BUSY)
            return status;
        call_progress(call);
    }
}

/* Writes the message for the piece at `head.offset`, and returns its size. */
static size_t encode_piece(const struct upload *upload, const char *name)
{
    const struct wire_store *head = &upload->head;
    char *at = mempcpy(upload->message, head, sizeof *head);

    at = stpcpy(at, name) + 1;
    at =
        mempcpy(at, upload->bytes + head->offset, MIN(head->size - head->offset, WIRE_STORE_PIECE));
    return (size_t)(at - upload->message);
}

/*
 * Sends all the pieces on one connection, which the claim then has. `reply` is that to the last
 * piece.
 */
static int send_pieces(struct claim *claim, struct upload *upload, struct link_reply *reply,
                       struct call *call)
{
    struct wire_store *head = &upload->head;

    head->offset = 0;
    do {
        struct request request = {.type = WIRE_STORE,
                                  .body = upload->message,
                                  .size = encode_piece(upload, claim->name->key)};
        int status =
            claim->link ? request_run_on(claim->link, &request, call) : request_run(&request, call);

        if (status < 0)
            return status;
        if (!claim->link)
            claim->link = request.link;
        free(reply->body);
        *reply = request.reply;
        head->offset += WIRE_STORE_PIECE;
        if (head->offset > upload->most_sent) {
            upload->most_sent = head->offset;
            call_progress(call);
        }
    } while (head->offset < head->size);
    return 0;
}

/* Returns -EAGAIN if another process's result won, and is lost already. */
static int open_stored(const struct upload *upload, const struct link_reply *reply,
                       struct file *file, struct call *call)
{
    struct wire_stored stored;

    if (reply->size < sizeof stored)
        return request_malformed(call);
    memcpy(&stored, reply->body, sizeof stored);
    if (stored.outcome == WIRE_STORE_STALE)
        return error_set(&call->error, -ESTALE, "the file changed while it was being decoded");
    if (stored.outcome != WIRE_STORE_NOT_IN_RAM) {
        int status = file_open(file, 0, call);

        if (status != -ENOMSG)
            return status;
        file_close(file);
    }
    if (stored.outcome == WIRE_STORE_EXISTS)
        return -EAGAIN;
    if (reply->size < sizeof stored + sizeof(struct table) ||
        stored.version.size != upload->head.size)
        return request_malformed(call);

    struct description *description =
        description_new(&stored.version, reply->body + sizeof stored, reply->size - sizeof stored);
    if (!description || description_copy_bytes(description, upload->bytes) < 0) {
        description_release(description);
        return call_out_of_memory(call);
    }
    file_attach_description(file, description);
    return 0;
}

static int store_with_retries(struct claim *claim, struct upload *upload, struct file *file,
                              struct call *call)
{
    for (;;) {
        struct link_reply reply = {0};

        int status = send_pieces(claim, upload, &reply, call);
        if (status == 0)
            status = open_stored(upload, &reply, file, call);
        free(reply.body);
        if (status != -EHOSTDOWN && status != -EAGAIN)
            return status == -EOPNOTSUPP ? request_lacks_results(call) : status;
        if (claim->link && claim->link->fd < 0)
            claim_drop(claim);
        status = call_pause(call);
        if (status < 0)
            return status;
    }
}

int claim_store(struct claim *claim, const struct file_version *source, const void *bytes,
                size_t size, struct file *file, struct call *call)
{
    struct upload upload = {
        .head = {.source = *source, .size = size},
        .bytes = bytes,
        .message = malloc(sizeof upload.head + PATH_MAX + MIN(size, WIRE_STORE_PIECE)),
    };

    call->subject = claim->name->path;
    call->reached = true;
    int status =
        upload.message ? store_with_retries(claim, &upload, file, call) : call_out_of_memory(call);
    free(upload.message);
    if (status == 0) {
        link_make_idle(claim->link);
        claim->link = NULL;
    }
    return status;
}

void claim_release(struct claim *claim)
{
    struct request request = {.type = WIRE_RELEASE};
    struct call call;

    if (!claim->link)
        return;
    call_init(&call, 0);
    call.interrupted = NULL;
    call.timeout = RELEASE_SECONDS;
    if (request_run_on(claim->link, &request, &call) == 0) {
        link_make_idle(claim->link);
        claim->link = NULL;
    }
    free(request.reply.body);
    claim_drop(claim);
}

void claim_drop(struct claim *claim)
{
    link_close(claim->link);
    claim->link = NULL;
}
