/* Which files leave RAM, and how their memory is freed. */
#include "tests/c/cache_rig.h"

START_TEST(the_dataset_that_was_idle_longest_loses_its_newest_files)
{
    const struct scripted_file *first = rig_files("/first", 7, MIB);
    const struct scripted_file *second = rig_files("/second", 8, MIB);

    rig_warm("/first", (struct warm_options){0});
    rig_warm("/second", (struct warm_options){0});
    rig_wait(1);
    rig_open(first);
    rig_wait(31);
    ck_assert_int_eq(rig_open(scripted_file_new("/new/0", 2 * MIB)), 1);
    ck_assert_int_eq(rig_count_resident(first, 7), 7);
    ck_assert_int_eq(rig_count_resident(second, 8), 6);
    ck_assert_int_eq(rig_count_resident(second, 6), 6);
    ck_assert_uint_eq(rig.cache->catalog.counters.evictions, 2);
}
END_TEST

START_TEST(an_evicted_file_leaves_the_index_and_is_fetched_again)
{
    const struct scripted_file *file = scripted_file_new("/a/0", MIB);

    rig_open(file);
    ck_assert(rig_is_published(rig.client, file));
    rig.settings.capacity = KIB;
    rig_wait(0.1);
    ck_assert(!rig_is_published(rig.client, file));
    ck_assert_uint_eq(rig.cache->arena.used, 0);

    rig.settings.capacity = 16 * MIB;
    ck_assert_int_eq(rig_open(file), 1);
    ck_assert_uint_eq(scripted_source.read_bytes, 2 * MIB);
}
END_TEST

START_TEST(a_pin_takes_room_even_from_a_dataset_that_is_being_read)
{
    const struct scripted_file *busy = rig_files("/busy", 15, MIB);
    const struct scripted_file *pinned = rig_files("/pinned", 8, MIB);

    for (int i = 0; i < 15; i++)
        rig_open(&busy[i]);
    rig_warm("/pinned", (struct warm_options){.pin = true});
    ck_assert_int_eq(rig_count_resident(pinned, 8), 8);
    ck_assert_int_eq(rig_count_resident(busy, 15), 7);
}
END_TEST

START_TEST(pinned_files_go_last_when_the_host_is_short_and_come_back_after)
{
    const struct scripted_file *pinned = rig_files("/pinned", 6, MIB);
    const struct scripted_file *other = rig_files("/other", 6, MIB);

    rig_warm("/pinned", (struct warm_options){.pin = true});
    rig_warm("/other", (struct warm_options){0});
    rig.settings.reserve = 100 * MIB;
    rig.host_memory = 107 * MIB;
    rig_wait(1);
    ck_assert_int_eq(rig_count_resident(pinned, 6), 6);
    ck_assert_int_eq(rig_count_resident(other, 6), 0);

    rig.host_memory = 104 * MIB;
    rig_wait(1);
    ck_assert_int_eq(rig_count_resident(pinned, 6), 3);

    rig.host_memory = 1024 * MIB;
    rig_wait(11);
    ck_assert_int_eq(rig_count_resident(pinned, 6), 6);
}
END_TEST

START_TEST(a_pinned_file_is_moved_out_of_a_segment_without_a_second_fetch)
{
    const struct scripted_file *files = rig_files("/a", 8, 100 * KIB);

    rig_warm("/a", (struct warm_options){0});
    rig_warm("/a/3", (struct warm_options){.pin = true});
    ck_assert_uint_eq(rig.cache->catalog.segments.count, 1);
    rig.settings.capacity = 400 * KIB;
    rig_wait(1);
    ck_assert_int_eq(rig_count_resident(files, 8), 1);
    ck_assert(rig_is_published(rig.client, &files[3]));
    ck_assert_uint_lt(rig.cache->arena.used, 200 * KIB);
    ck_assert_uint_eq(scripted_source.read_bytes, 800 * KIB);
}
END_TEST

START_TEST(a_segment_is_repacked_once_half_of_it_is_dead)
{
    const struct scripted_file *files = rig_files("/a", 8, 100 * KIB);

    rig_warm("/a", (struct warm_options){0});
    uint64_t used = rig.cache->arena.used;
    for (int i = 0; i < 3; i++)
        file_drop(rig_find(&files[i]));
    rig_wait(1);
    ck_assert_uint_eq(rig.cache->arena.used, used);

    file_drop(rig_find(&files[3]));
    file_drop(rig_find(&files[4]));
    rig_wait(1);
    ck_assert_uint_lt(rig.cache->arena.used, used / 2);
    ck_assert_int_eq(rig_count_resident(files, 8), 3);
}
END_TEST

START_TEST(a_pin_ends_with_its_time_to_live)
{
    rig_files("/a", 2, KIB);
    rig_warm("/a", (struct warm_options){.pin = true, .ttl = 10});
    rig_wait(9);
    ck_assert_int_eq(rig.cache->catalog.totals.pinned_files, 2);
    rig_wait(2);
    ck_assert_int_eq(rig.cache->catalog.totals.pinned_files, 0);
}
END_TEST

Suite *test_suite(void)
{
    const TTest *const tests[] = {
        the_dataset_that_was_idle_longest_loses_its_newest_files,
        an_evicted_file_leaves_the_index_and_is_fetched_again,
        a_pin_takes_room_even_from_a_dataset_that_is_being_read,
        pinned_files_go_last_when_the_host_is_short_and_come_back_after,
        a_pinned_file_is_moved_out_of_a_segment_without_a_second_fetch,
        a_segment_is_repacked_once_half_of_it_is_dead,
        a_pin_ends_with_its_time_to_live,
    };

    return rig_suite("eviction", tests, COUNT(tests));
}
