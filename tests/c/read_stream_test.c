/* Replies to READ that no real server is known to send: in any fragments, in any pieces, or wrong.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/source/nfs/read_stream.h"
#include "tests/c/suite.h"

enum { MAX_COUNT = 3000, UNTOUCHED = 0xee, FILE_ID = 77 };

/* The positions of a reply's words, if its verifier is empty. */
enum {
    XID,
    TYPE,
    DENIED,
    VERIFIER_SIZE = 4,
    ACCEPT_STATUS,
    NFS_STATUS,
    COUNT_WORD = 29,
    DATA_SIZE = 31
};

static int sockets[2];
static struct read_stream *stream;
static struct sent_read sent;
static struct call call;
static uint8_t buffer[MAX_COUNT + 1];
static int replies;
static unsigned seed;

static uint32_t reply[READ_MESSAGE_MAX_WORDS + MAX_COUNT / 4];
static size_t reply_size;

static void on_reply(struct sent_read *read)
{
    replies++;
}

static void start(void)
{
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets), 0);
    stream = read_stream_new(sockets[0], on_reply);
    replies = 0;
}

static void stop(void)
{
    read_stream_free(stream);
    free(call.text);
    close(sockets[0]);
    close(sockets[1]);
}

/* Sends the longest call there can be, and returns its xid as the server gets it. */
static uint32_t ask(uint32_t count)
{
    static gid_t groups[CALL_MAX_GROUPS + 1];
    static const struct identity as = {.group_count = COUNT(groups), .groups = groups};
    uint32_t words[1 + READ_MESSAGE_MAX_WORDS];

    memset(buffer, UNTOUCHED, sizeof buffer);
    call = (struct call){.procedure = CALL_READ,
                         .as = &as,
                         .count = count,
                         .buffer = (char *)buffer,
                         .object.handle_size = SOURCE_HANDLE_SIZE};
    read_stream_queue(stream, &sent, &call);

    ssize_t size = read_stream_send(stream);
    ck_assert_int_eq(read(sockets[1], words, sizeof words), size);
    return words[1];
}

/* Returns the file's bytes in it. */
static const uint8_t *make_reply(uint32_t xid, uint32_t count, uint32_t verifier_size)
{
    uint32_t *shifted = reply + howmany(verifier_size, 4);
    uint8_t *bytes = (uint8_t *)&shifted[DATA_SIZE + 1];

    memset(reply, 0, sizeof reply);
    reply[XID] = xid;
    reply[TYPE] = htonl(1);
    reply[VERIFIER_SIZE] = htonl(verifier_size);
    shifted[NFS_STATUS + 1] = shifted[NFS_STATUS + 2] = htonl(1); /* attributes of a regular file */
    shifted[NFS_STATUS + 16] = htonl(FILE_ID);
    shifted[COUNT_WORD] = shifted[DATA_SIZE] = htonl(count);
    for (uint32_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)rand_r(&seed);
    reply_size = (size_t)(bytes - (uint8_t *)reply) + roundup(count, 4);
    return bytes;
}

static size_t up_to(size_t most)
{
    size_t size = (size_t)rand_r(&seed) % (rand_r(&seed) % 2 ? 8 : 2000);

    return MIN(size, most);
}

static bool send_in_pieces(const void *bytes, size_t size)
{
    for (size_t at = 0, step; at < size; at += step) {
        step = up_to(size - at);
        if (write(sockets[1], (const char *)bytes + at, step) < 0 ||
            read_stream_receive(stream) < 0)
            return false;
    }
    return true;
}

/* Returns false if the stream gave up. Some fragments are empty. */
static bool send_reply(void)
{
    bool is_last = false;

    for (size_t at = 0, size; !is_last; at += size) {
        size = up_to(reply_size - at);
        is_last = at + size == reply_size && rand_r(&seed) % 2;

        uint32_t marker = htonl((uint32_t)size | (is_last ? READ_MESSAGE_LAST_FRAGMENT : 0));
        if (!send_in_pieces(&marker, sizeof marker) || !send_in_pieces((char *)reply + at, size))
            return false;
    }
    return true;
}

START_TEST(a_reply_is_right_however_it_is_split)
{
    for (int round = 0; round < 1000; round++) {
        seed = (unsigned)round;
        uint32_t count = (uint32_t)up_to(MAX_COUNT);
        const uint8_t *bytes =
            make_reply(ask(MAX_COUNT), count, round ? (uint32_t)up_to(400) : 400);

        ck_assert(send_reply());
        ck_assert_int_eq(replies, round + 1);
        ck_assert(call.outcome == CALL_ANSWERED && call.status == 0 && call.value == count);
        ck_assert_uint_eq(call.node.file.version.id.inode, FILE_ID);
        ck_assert_mem_eq(buffer, bytes, count);
        ck_assert_uint_eq(buffer[count], UNTOUCHED);
    }
}
END_TEST

/* A status of 0 means that the connection must fail. */
static const struct {
    int word;
    uint32_t value;
    int status;
} faults[] = {
    {XID, 0, 0},
    {TYPE, 0, 0},
    {VERIFIER_SIZE, UINT32_MAX, 0},
    {DENIED, 1, -EACCES},
    {ACCEPT_STATUS, 4, -EIO},
    {NFS_STATUS, 70, -ESTALE},
    {COUNT_WORD, 1004, -EIO},
    {DATA_SIZE, 999, -EIO},
};

START_TEST(a_wrong_reply_writes_nothing)
{
    make_reply(ask(1000), 1000, 0);
    reply[faults[_i].word] = htonl(faults[_i].value);
    ck_assert_int_eq(send_reply(), faults[_i].status != 0);
    ck_assert_int_eq(replies, faults[_i].status != 0);
    ck_assert(!replies || call.status == faults[_i].status);
    ck_assert_uint_eq(buffer[0], UNTOUCHED);
}
END_TEST

START_TEST(a_reply_with_more_than_was_asked_for_writes_nothing)
{
    make_reply(ask(1000), 1001, 0);
    ck_assert(send_reply());
    ck_assert(call.status == -EIO && buffer[0] == UNTOUCHED);
}
END_TEST

START_TEST(a_reply_that_ends_early_is_not_delivered)
{
    for (size_t size = 0; size < 128 + 600; size++) {
        make_reply(ask(600), 600, 0);
        reply_size = size;
        ck_assert(!send_reply() && !replies);
        stop();
        call.text = NULL;
        start();
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("read stream");
    TCase *cases = tcase_create("read stream");

    tcase_set_timeout(cases, 60);
    tcase_add_checked_fixture(cases, start, stop);
    tcase_add_test(cases, a_reply_is_right_however_it_is_split);
    tcase_add_loop_test(cases, a_wrong_reply_writes_nothing, 0, COUNT(faults));
    tcase_add_test(cases, a_reply_with_more_than_was_asked_for_writes_nothing);
    tcase_add_test(cases, a_reply_that_ends_early_is_not_delivered);
    suite_add_tcase(suite, cases);
    return suite;
}
