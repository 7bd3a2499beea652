#include "daemon/source/nfs/read_message.h"

#include <arpa/inet.h>
#include <errno.h>
#include <sys/param.h>

#include "daemon/common/alloc.h"
#include "daemon/source/nfs/compat.h"

enum { WORD = 4 };

static void put(struct read_message *message, uint32_t value)
{
    message->words[message->size / WORD] = htonl(value);
    message->size += WORD;
}

static void put_bytes(struct read_message *message, const void *bytes, size_t size)
{
    put(message, (uint32_t)size);
    memcpy((char *)message->words + message->size, bytes, size);
    message->size += roundup(size, WORD);
}

static void put_credentials(struct read_message *message, const struct call *call)
{
    struct read_message body = {0};
    uint32_t groups[CALL_MAX_GROUPS];
    uint32_t count = call_choose_groups(call, groups);

    put(&body, 0); /* a stamp, which has no meaning */
    put_bytes(&body, CALL_MACHINE_NAME, strlen(CALL_MACHINE_NAME));
    put(&body, call->as->uid);
    put(&body, call->as->gid);
    put(&body, count);
    for (uint32_t i = 0; i < count; i++)
        put(&body, groups[i]);

    put(message, AUTH_UNIX);
    put_bytes(message, body.words, body.size);
}

void read_message_encode(struct read_message *message, const struct call *call, uint32_t xid)
{
    const uint32_t header[] = {xid, CALL, RPC_MSG_VERSION, NFS_PROGRAM, NFS_V3, NFS3_READ};

    *message = (struct read_message){0};
    for (size_t i = 0; i < sizeof header / sizeof *header; i++)
        put(message, header[i]);
    put_credentials(message, call);
    put(message, AUTH_NONE); /* an empty verifier */
    put(message, 0);

    put_bytes(message, call->object.handle, call->object.handle_size);
    put(message, (uint32_t)(call->offset >> 32));
    put(message, (uint32_t)call->offset);
    put(message, call->count);
}

/* It may move past the end of the message, where it reads zeros. */
struct reply_cursor {
    const struct read_message *message;
    uint64_t offset;
};

static uint32_t take(struct reply_cursor *cursor)
{
    cursor->offset += WORD;
    if (cursor->offset > cursor->message->size)
        return 0;
    return ntohl(cursor->message->words[cursor->offset / WORD - 1]);
}

static uint64_t take_64(struct reply_cursor *cursor)
{
    uint64_t high = take(cursor);

    return high << 32 | take(cursor);
}

static void take_time(struct reply_cursor *cursor, nfstime3 *time)
{
    time->seconds = take(cursor);
    time->nseconds = take(cursor);
}

static void take_attributes(struct reply_cursor *cursor, fattr3 *attributes)
{
    attributes->type = take(cursor);
    attributes->mode = take(cursor);
    attributes->nlink = take(cursor);
    attributes->uid = take(cursor);
    attributes->gid = take(cursor);
    attributes->size = take_64(cursor);
    attributes->used = take_64(cursor);
    take_64(cursor); /* rdev */
    attributes->fsid = take_64(cursor);
    attributes->fileid = take_64(cursor);
    take_time(cursor, &attributes->atime);
    take_time(cursor, &attributes->mtime);
    take_time(cursor, &attributes->ctime);
}

static void take_result(struct reply_cursor *cursor, struct call *call)
{
    READ3res result = {.status = take(cursor)};
    READ3resok *success = &result.READ3res_u.resok;

    if (result.status == NFS3_OK) {
        success->file_attributes.attributes_follow = take(cursor);
        if (success->file_attributes.attributes_follow)
            take_attributes(cursor, &success->file_attributes.post_op_attr_u.attributes);
        success->count = take(cursor);
        success->eof = take(cursor);
        success->data.data_len = take(cursor);
    }
    call->outcome = CALL_ANSWERED;
    call_decode(call, &result);
}

static void reject(struct call *call, int status, const char *cause)
{
    call->outcome = CALL_REJECTED;
    call->status = status;
    call->text = alloc_printf("the server rejected the call: %s", cause);
}

size_t read_message_decode(const struct read_message *message, struct call *call)
{
    struct reply_cursor cursor = {message, WORD};

    call->value = 0;
    if (take(&cursor) != REPLY)
        return 0;
    if (take(&cursor) == MSG_ACCEPTED) {
        take(&cursor); /* the verifier's flavour, which its length and its bytes follow */
        uint64_t length = take(&cursor);
        cursor.offset += roundup(length, WORD);
        if (take(&cursor) == SUCCESS)
            take_result(&cursor, call);
        else
            reject(call, -EIO, "it could not run READ");
    } else {
        reject(call, -EACCES, "it refused the credentials or the port");
    }
    return cursor.offset <= message->size ? cursor.offset : 0;
}
