/* Which files leave RAM, and how their memory is freed. */
#include "daemon/cache/fill/repack.h"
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

START_TEST(a_repack_that_is_short_of_heap_keeps_the_pinned_files)
{
    const struct scripted_file *files = rig_files("/a", 8, 100 * KIB);

    rig_warm("/a", (struct warm_options){0});
    rig_warm("/a/7", (struct warm_options){.pin = true});
    for (int i = 0; i < 5; i++)
        file_drop(rig_find(&files[i]));
    heap_budget_set_limit(&rig.cache->io.heap, 150 * KIB);
    repack_start_next(&rig.cache->scheduler);
    rig_settle();
    ck_assert_uint_eq(rig.cache->catalog.dead_bytes, 0);
    ck_assert_int_eq(rig_count_resident(files, 7), 0);
    ck_assert_int_eq(rig_count_resident(&files[7], 1), 1);
    ck_assert_uint_eq(scripted_source.read_bytes, 8 * 100 * KIB);
}
END_TEST

/* Replaces two files of every five, and returns once the daemon has noticed. */
static void replace_some(struct scripted_file *files, int count)
{
    for (int i = 0; i < count; i++) {
        if (i % 5 < 2) {
            scripted_file_write(&files[i]);
            file_outdate(rig_find(&files[i]));
        }
    }
}

START_TEST(dead_bytes_make_room_for_the_new_versions_of_pinned_files)
{
    struct scripted_file *files = rig_files("/a", 140, 100 * KIB);

    rig_warm("/a", (struct warm_options){.pin = true});
    replace_some(files, 140);
    ck_assert_uint_ge(rig.cache->catalog.dead_bytes, 56 * 100 * KIB);
    rig_wait(1);
    ck_assert_int_eq(rig_count_resident(files, 140), 140);
    ck_assert_uint_eq(rig.cache->catalog.counters.evictions, 0);
    ck_assert_uint_eq(scripted_source.read_bytes, (140 + 56) * 100 * KIB);
}
END_TEST

START_TEST(dead_bytes_make_room_for_a_miss_before_any_file_is_evicted)
{
    const struct scripted_file *idle = rig_files("/idle", 2, MIB);
    struct scripted_file *files = rig_files("/a", 130, 100 * KIB);

    rig_warm("/idle", (struct warm_options){0});
    rig_warm("/a", (struct warm_options){0});
    replace_some(files, 130);
    rig_wait(31);
    for (int i = 0; i < 130; i++)
        ck_assert_int_eq(rig_open(&files[i]), 1);
    ck_assert_int_eq(rig_count_resident(idle, 2), 2);
}
END_TEST

START_TEST(dead_bytes_go_before_pinned_files_when_the_capacity_falls)
{
    struct scripted_file *files = rig_files("/a", 100, 100 * KIB);

    rig_warm("/a", (struct warm_options){.pin = true});
    replace_some(files, 100);
    rig_wait(1);
    rig.settings.capacity = 11 * MIB;
    rig_wait(1);
    ck_assert_uint_le(rig.cache->arena.used, 11 * MIB);
    ck_assert_int_eq(rig_count_resident(files, 100), 100);
    ck_assert_uint_eq(rig.cache->catalog.counters.evictions, 0);
}
END_TEST

START_TEST(a_dry_run_counts_a_pinned_file_once)
{
    struct scripted_file *files = rig_files("/a", 12, MIB);

    rig_warm("/a", (struct warm_options){.pin = true});
    scripted_file_write(&files[11]);
    ck_assert_uint_eq(rig_warm("/a", (struct warm_options){.dry_run = true})->progress.unfit_files,
                      0);
}
END_TEST

START_TEST(a_segment_with_a_view_is_passed_over_until_the_view_ends)
{
    const struct scripted_file *old = rig_files("/old", 15, MIB);
    const struct scripted_file *new = rig_files("/new", 8, MIB);

    rig_warm("/old", (struct warm_options){0});
    for (int i = 3; i < 15; i++)
        rig_view(&old[i], true);
    rig_wait(31);
    rig_warm("/new", (struct warm_options){0});
    rig_wait(4);
    ck_assert_int_eq(rig_count_resident(old + 3, 12), 12);
    ck_assert_int_eq(rig_count_resident(new, 8), 3);

    for (int i = 3; i < 15; i++)
        rig_view(&old[i], false);
    rig_warm("/new", (struct warm_options){0});
    ck_assert_int_eq(rig_count_resident(new, 8), 8);
}
END_TEST

START_TEST(a_segment_with_a_view_is_not_repacked_if_its_files_would_be_lost)
{
    const struct scripted_file *files = rig_files("/a", 8, 100 * KIB);

    rig_warm("/a", (struct warm_options){0});
    rig.settings.capacity = 900 * KIB;
    rig_view(&files[7], true);
    rig_wait(1);
    for (int i = 0; i < 5; i++)
        file_drop(rig_find(&files[i]));
    rig_wait(1);
    ck_assert_uint_ge(rig.cache->catalog.dead_bytes, 500 * KIB);

    rig_view(&files[7], false);
    rig_wait(1.1);
    ck_assert_uint_eq(rig.cache->catalog.dead_bytes, 0);
    ck_assert_int_eq(rig_count_resident(files, 8), 3);
}
END_TEST

START_TEST(a_miss_does_not_risk_files_to_free_dead_bytes_under_a_view)
{
    const struct scripted_file *files = rig_files("/a", 8, 100 * KIB);

    rig_warm("/a", (struct warm_options){0});
    rig.settings.capacity = 900 * KIB;
    rig_open(&files[7]);
    rig_view(&files[7], true);
    for (int i = 0; i < 3; i++)
        file_drop(rig_find(&files[i]));
    rig_wait(1.1);
    ck_assert_int_eq(rig_open(scripted_file_new("/a/new", 200 * KIB)), 0);
    ck_assert_uint_ge(rig.cache->catalog.dead_bytes, 300 * KIB);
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
        a_repack_that_is_short_of_heap_keeps_the_pinned_files,
        dead_bytes_make_room_for_the_new_versions_of_pinned_files,
        dead_bytes_make_room_for_a_miss_before_any_file_is_evicted,
        dead_bytes_go_before_pinned_files_when_the_capacity_falls,
        a_dry_run_counts_a_pinned_file_once,
        a_segment_with_a_view_is_passed_over_until_the_view_ends,
        a_segment_with_a_view_is_not_repacked_if_its_files_would_be_lost,
        a_miss_does_not_risk_files_to_free_dead_bytes_under_a_view,
        a_pin_ends_with_its_time_to_live,
    };

    return rig_suite("eviction", tests, COUNT(tests));
}
