#include "daemon/base/map.h"
#include "daemon/base/set.h"
#include "tests/c/suite.h"

enum { LINK_COUNT = 5000 };

static struct map_link links[LINK_COUNT];

static uint64_t hash_of(int number)
{
    return map_hash(&number, sizeof number, 0);
}

START_TEST(links_are_found_and_removed_at_every_stage_of_growing)
{
    struct map map = {0};
    int wrong = 0;

    /* Every third link is removed again, some time after its insert. */
    for (int last = 0; last < LINK_COUNT; last++) {
        map_insert(&map, &links[last], hash_of(last));
        if (last % 6 == 0)
            map_remove(&map, &links[last / 2]);
        for (int i = 0; i <= last; i++) {
            bool is_removed = i % 3 == 0 && 2 * i <= last;

            wrong += map_first(&map, hash_of(i)) != (is_removed ? NULL : &links[i]);
        }
    }
    ck_assert_int_eq(wrong, 0);
    map_clear(&map);
}
END_TEST

START_TEST(an_insert_moves_only_a_few_links)
{
    static const struct map_link *next_before[LINK_COUNT];
    struct map map = {0};

    for (int last = 0; last < LINK_COUNT; last++) {
        int moved = 0;

        map_insert(&map, &links[last], hash_of(last));
        for (int i = 0; i <= last; i++) {
            moved += links[i].next != next_before[i];
            next_before[i] = links[i].next;
        }
        ck_assert_int_lt(moved, 32);
    }
    map_clear(&map);
}
END_TEST

START_TEST(a_set_keeps_each_key_once_whatever_its_size)
{
    static const char zeros[100000];
    struct set set = {0};
    size_t count = 0;

    for (size_t size = 0; size < sizeof zeros; size += 999)
        ck_assert(set_add(&set, zeros, size));
    for (size_t size = 0; size < sizeof zeros; size += 999) {
        ck_assert(!set_add(&set, zeros, size));
        ck_assert(!set_has(&set, zeros, size + 1));
    }
    for (const struct set_key *key = set.newest; key; key = key->older)
        count++;
    ck_assert_uint_eq(count, 101);
    set_clear(&set);
    ck_assert(!set_has(&set, zeros, 0));
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("map");
    TCase *cases = tcase_create("map");

    tcase_add_test(cases, links_are_found_and_removed_at_every_stage_of_growing);
    tcase_add_test(cases, an_insert_moves_only_a_few_links);
    tcase_add_test(cases, a_set_keeps_each_key_once_whatever_its_size);
    suite_add_tcase(suite, cases);
    return suite;
}
