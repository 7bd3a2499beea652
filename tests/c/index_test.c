#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/arena/index.h"
#include "tests/c/suite.h"

enum { PATHS = 60000 };

static uint64_t expected[PATHS];

static const char *path_of(int number)
{
    static char path[32];

    snprintf(path, sizeof path, "/data/%d.npy", number);
    return path;
}

static void set(struct index *index, int number, uint64_t location)
{
    index_set(index, path_of(number), location);
    expected[number] = location;
}

static bool is_right(const struct index *index, int number)
{
    const char *path = path_of(number);

    return index_page_find(index->shm.base, path_hash(path, strlen(path))) == expected[number];
}

static void expect_all_right(const struct index *index)
{
    int wrong = 0;

    for (int number = 0; number < PATHS; number++)
        wrong += !is_right(index, number);
    ck_assert_int_eq(wrong, 0);
    ck_assert(index_page_is_current(index->shm.base));
}

/*
 * Each seed removes a different share of the paths, so that the next index is sometimes larger and
 * sometimes smaller.
 */
START_TEST(no_change_is_lost_while_it_is_replaced)
{
    unsigned short seed[3] = {(unsigned short)_i};
    struct index index = {0};
    struct error error;
    int replacements = 0;

    ck_assert_int_eq(index_open(&index, &error), 0);
    for (int newest = 0; newest < PATHS; newest++) {
        int old = (int)(nrand48(seed) % (newest + 1));
        int fd = index.shm.fd;

        set(&index, newest, 1 + (uint64_t)nrand48(seed));
        if (nrand48(seed) % 4 < _i)
            set(&index, newest, 0);
        set(&index, old, nrand48(seed) % 4 < _i ? 0 : 1 + (uint64_t)nrand48(seed));
        if (index.shm.fd != fd) {
            replacements++;
            expect_all_right(&index);
        }
    }
    expect_all_right(&index);
    ck_assert_int_ge(replacements, 3);
    index_close(&index);
}
END_TEST

START_TEST(a_small_successor_has_room_for_what_comes_back)
{
    struct index index = {0};
    struct error error;
    int count = 0;

    ck_assert_int_eq(index_open(&index, &error), 0);
    while (count < PATHS / 3)
        set(&index, count++, 1);
    for (int number = 0; number < count; number++)
        set(&index, number, 0);
    for (; !index.successor; count++) {
        set(&index, count, 1);
        set(&index, count, 0);
    }
    for (int number = 0; number < count; number++)
        set(&index, number, 2);
    expect_all_right(&index);
    index_close(&index);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("index");
    TCase *tests = tcase_create("index");

    tcase_add_loop_test(tests, no_change_is_lost_while_it_is_replaced, 0, 5);
    tcase_add_test(tests, a_small_successor_has_room_for_what_comes_back);
    suite_add_tcase(suite, tests);
    return suite;
}
