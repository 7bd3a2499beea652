/* Which files are let into RAM. */
#include <errno.h>

#include "tests/c/cache_rig.h"

START_TEST(a_file_larger_than_the_capacity_is_read_through_and_evicts_nothing)
{
    const struct scripted_file *idle = rig_files("/idle", 4, MIB);
    const struct scripted_file *huge = scripted_file_new("/new/huge", 17 * MIB);

    rig_warm("/idle", (struct warm_options){0});
    rig_wait(31);
    ck_assert_int_eq(rig_open(huge), 0);
    ck_assert_int_eq(rig_count_resident(idle, 4), 4);
}
END_TEST

START_TEST(a_dataset_that_is_too_large_keeps_what_fits_in_every_epoch)
{
    const struct scripted_file *files = rig_files("/a", 24, MIB);

    for (int epoch = 0; epoch < 3; epoch++)
        for (int i = 0; i < 24; i++)
            ck_assert_int_eq(rig_open(&files[i]), i < 15);
    ck_assert_int_eq(rig_count_resident(files, 15), 15);
    ck_assert_uint_eq(rig.cache->catalog.counters.evictions, 0);
    ck_assert_uint_le(rig.cache->arena.used, rig.settings.capacity);
}
END_TEST

START_TEST(a_miss_takes_more_than_its_share_only_from_a_dataset_that_was_idle_for_30_seconds)
{
    const struct scripted_file *old = rig_files("/old", 15, MIB);
    const struct scripted_file *new = scripted_file_new("/new/0", 10 * MIB);

    for (int i = 0; i < 15; i++)
        rig_open(&old[i]);
    rig_wait(29);
    ck_assert_int_eq(rig_open(new), 0);
    rig_wait(2);
    ck_assert_int_eq(rig_open(new), 1);
    ck_assert_int_eq(rig_count_resident(old, 15), 5);
}
END_TEST

START_TEST(a_new_warm_waits_to_see_whether_the_last_dataset_is_idle)
{
    const struct scripted_file *old = rig_files("/old", 15, MIB);
    const struct scripted_file *new = rig_files("/new", 12, MIB);

    for (int i = 0; i < 15; i++)
        rig_open(&old[i]);
    rig_wait(1);

    const struct job *job = rig_warm("/new", (struct warm_options){0});
    ck_assert(job_is_running(job));
    ck_assert_int_eq(rig_count_resident(old, 15), 15);
    rig_wait(3);
    ck_assert(!job_is_running(job));
    ck_assert_int_eq(rig_count_resident(new, 12), 12);
}
END_TEST

START_TEST(a_warm_takes_only_its_share_from_a_dataset_that_is_being_read)
{
    const struct scripted_file *busy = rig_files("/busy", 15, MIB);

    rig_files("/new", 12, MIB);
    for (int i = 0; i < 15; i++)
        rig_open(&busy[i]);

    const struct job *job = rig_warm("/new", (struct warm_options){0});
    for (int second = 0; second < 5; second++) {
        rig_wait(1);
        rig_open(busy);
    }
    ck_assert_uint_eq(job->progress.unfit_files, 5);
    ck_assert_int_eq(rig_count_resident(busy, 15), 8);
}
END_TEST

START_TEST(nothing_is_evicted_for_a_file_that_would_still_not_fit)
{
    const struct scripted_file *idle = rig_files("/idle", 3, MIB);

    rig_files("/pinned", 12, MIB);
    rig_warm("/pinned", (struct warm_options){.pin = true});
    rig_warm("/idle", (struct warm_options){0});
    rig_wait(31);
    ck_assert_int_eq(rig_open(scripted_file_new("/new/0", 8 * MIB)), 0);
    ck_assert_int_eq(rig_count_resident(idle, 3), 3);
}
END_TEST

START_TEST(a_pin_that_does_not_fit_is_refused_before_anything_is_fetched)
{
    rig_files("/a", 17, MIB);

    const struct job *job = rig_warm("/a", (struct warm_options){.pin = true});
    ck_assert_ptr_nonnull(job->refusal);
    ck_assert_uint_eq(scripted_source.read_bytes, 0);
    ck_assert_int_eq(rig.cache->catalog.totals.files, 0);
    ck_assert(!cache_has_work(rig.cache));
}
END_TEST

START_TEST(the_reserve_of_the_host_is_left_free)
{
    const struct scripted_file *files = rig_files("/a", 12, MIB);

    rig.host_memory = 108 * MIB;
    rig.settings.reserve = 100 * MIB;
    rig_wait(0.1);

    const struct job *job = rig_warm("/a", (struct warm_options){0});
    ck_assert_int_eq(rig_count_resident(files, 12), 7);
    ck_assert_uint_eq(job->progress.unfit_files, 5);
}
END_TEST

START_TEST(a_miss_that_waits_for_room_is_read_through_after_two_seconds)
{
    struct fill_waiter slow = {.reason = FILL_FOR_WARM};
    struct fill_waiter miss = {.priority = PRIORITY_URGENT};
    const struct scripted_file *wanted = scripted_file_new("/b/0", MIB);

    scripted_source.holds_reads = true;
    rig_fill(scripted_file_new("/a/0", 10 * MIB), &slow);
    rig_fill(wanted, &miss);
    rig_wait(1.5);
    ck_assert_int_eq(miss.waiter.status, FILL_PENDING);
    rig_wait(1);
    ck_assert_int_eq(miss.waiter.status, -ENOSPC);

    scripted_source_release_reads();
    rig_settle();
    ck_assert_int_eq(rig_count_resident(wanted, 1), 1);
}
END_TEST

Suite *test_suite(void)
{
    const TTest *const tests[] = {
        a_file_larger_than_the_capacity_is_read_through_and_evicts_nothing,
        a_dataset_that_is_too_large_keeps_what_fits_in_every_epoch,
        a_miss_takes_more_than_its_share_only_from_a_dataset_that_was_idle_for_30_seconds,
        a_new_warm_waits_to_see_whether_the_last_dataset_is_idle,
        a_warm_takes_only_its_share_from_a_dataset_that_is_being_read,
        nothing_is_evicted_for_a_file_that_would_still_not_fit,
        a_pin_that_does_not_fit_is_refused_before_anything_is_fetched,
        the_reserve_of_the_host_is_left_free,
        a_miss_that_waits_for_room_is_read_through_after_two_seconds,
    };

    return rig_suite("admission", tests, COUNT(tests));
}
