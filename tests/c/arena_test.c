#include <event2/event.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/arena/arena.h"
#include "proto/label.h"
#include "tests/c/suite.h"

static void on_changed(struct arena *arena)
{
}

static int hold_a_byte(struct arena *arena)
{
    int fd = memfd_create("held", 0);

    ck_assert_int_ge(fd, 0);
    arena->used++;
    arena_hold(arena, 0, fd, 1);
    return fd;
}

START_TEST(held_memory_is_right_after_more_files_end_than_inotify_can_queue)
{
    /* The default queue has 16,384 events, and the end of a file makes two. */
    enum { FILES = 9000 };
    struct event_base *loop = event_base_new();
    struct arena arena = {.changed = on_changed};
    struct stored_fds stored;
    struct inbox *inbox;
    struct error error;

    ck_assert_int_eq(inbox_new(loop, &inbox, &error), 0);
    ck_assert_int_eq(
        arena_open(&arena, loop, inbox, 1, (struct store_directory){0}, &stored, &error), 0);

    int kept = hold_a_byte(&arena);
    for (int i = 0; i < FILES; i++)
        close(hold_a_byte(&arena));
    ck_assert_uint_eq(arena.held, FILES + 1);
    while (arena.held > 1)
        event_base_loop(loop, EVLOOP_ONCE);
    ck_assert_uint_eq(arena.used, 1);
    close(kept);
    while (arena.used)
        event_base_loop(loop, EVLOOP_ONCE);

    arena_close(&arena);
    inbox_free(inbox);
    event_base_free(loop);
}
END_TEST

/* Of any length, and often all ones. */
static uint64_t any_number(unsigned *seed)
{
    uint64_t bits = (uint64_t)rand_r(seed) << 33 ^ (uint64_t)rand_r(seed) << 16 ^ rand_r(seed);

    return rand_r(seed) % 2 ? UINT64_MAX : bits >> rand_r(seed) % 64;
}

START_TEST(a_label_is_read_back_from_a_memfd)
{
    for (unsigned round = 0; round < 1000; round++) {
        unsigned seed = round;
        uint64_t n[13];
        struct label read;

        for (int i = 0; i < COUNT(n); i++)
            n[i] = round ? any_number(&seed) : 0;

        const struct label label = {
            (uint32_t)n[0],
            {{0, n[1]}, n[2], (int64_t)n[3], (int64_t)n[4]},
            {n[5], (int64_t)n[6], n[7], (uint32_t)n[8], (uint32_t)n[9], (uint32_t)n[10],
             (uint32_t)n[11], (uint32_t)n[12], 0},
        };
        struct label_name name = label_format(&label);
        int fd = memfd_create(name.text, 0);
        ck_assert(label_read(fd, &read));
        ck_assert_uint_eq(read.segment_id, label.segment_id);
        ck_assert(file_version_equal(&read.version, &label.version));
        ck_assert_mem_eq(&read.attributes, &label.attributes, sizeof read.attributes);
        close(fd);

        *strrchr(name.text, '-') = '\0';
        ck_assert(!label_parse(name.text, &read));
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("arena");
    TCase *cases = tcase_create("arena");

    tcase_set_timeout(cases, 60);
    tcase_add_test(cases, held_memory_is_right_after_more_files_end_than_inotify_can_queue);
    tcase_add_test(cases, a_label_is_read_back_from_a_memfd);
    suite_add_tcase(suite, cases);
    return suite;
}
