/* How the cache notices changes at the source, and what that costs the source. */
#include <errno.h>

#include "tests/c/cache_rig.h"

START_TEST(a_trusted_name_is_answered_without_the_source)
{
    const struct scripted_file *file = scripted_file_new("/a/0", KIB);

    rig_open(file);
    rig_wait(29);
    ck_assert_int_eq(rig_open(file), 1);
    ck_assert_uint_eq(scripted_source.resolved_paths, 1);
}
END_TEST

START_TEST(changed_and_deleted_files_are_unpublished_within_the_interval)
{
    struct scripted_file *files = rig_files("/a", 3, KIB);

    rig_warm("/a", (struct warm_options){0});
    scripted_file_write(&files[0]);
    files[1].is_gone = true;
    rig_wait(31);
    ck_assert(!rig_is_published(rig.client, &files[0]));
    ck_assert(!rig_is_published(rig.client, &files[1]));
    ck_assert(rig_is_published(rig.client, &files[2]));
    ck_assert_uint_eq(rig.cache->catalog.counters.changes, 2);

    ck_assert_int_eq(rig_open(&files[0]), 1);
    ck_assert_int_eq(rig_open(&files[1]), -ENOENT);
    ck_assert_int_eq(rig_count_resident(files, 3), 2);
}
END_TEST

START_TEST(a_large_folder_costs_one_listing_and_lookups_for_each_change)
{
    struct scripted_file *files = rig_files("/a", 100, KIB);

    rig_warm("/a", (struct warm_options){0});
    rig_wait(31);
    scripted_file_write(&files[50]);
    scripted_source = (struct scripted_source){0};
    rig_wait(60);
    ck_assert_uint_eq(scripted_source.listings, 1);
    /* The folder in its parent. Then the changed file, in the folder and from the top. */
    ck_assert_uint_eq(scripted_source.resolved_paths, 3);
    ck_assert_int_eq(rig_count_resident(files, 100), 99);
}
END_TEST

START_TEST(a_folder_that_nobody_reads_costs_the_source_nothing)
{
    const struct scripted_file *file = scripted_file_new("/a/0", KIB);

    rig_open(file);
    rig_wait(640);
    ck_assert(!rig_is_published(rig.client, file));
    scripted_source = (struct scripted_source){0};
    rig_wait(120);
    ck_assert_uint_eq(scripted_source.resolved_paths, 0);

    ck_assert_int_eq(rig_open(file), 1);
    ck_assert_uint_eq(scripted_source.resolved_paths, 1);
    ck_assert_uint_eq(scripted_source.read_bytes, 0);
}
END_TEST

START_TEST(cached_files_are_served_during_an_outage_and_their_age_shows)
{
    const struct scripted_file *file = scripted_file_new("/a/0", KIB);

    rig_open(file);
    scripted_source.is_down = true;
    rig_wait(100);
    ck_assert(rig_is_published(rig.client, file));
    ck_assert_double_gt(sweeps_age(&rig.cache->sweeps), 99);

    scripted_source.is_down = false;
    rig_wait(60);
    ck_assert_double_lt(sweeps_age(&rig.cache->sweeps), 60);
}
END_TEST

START_TEST(a_user_who_loses_one_file_loses_the_grant_for_its_segment)
{
    struct scripted_file *files = rig_files("/a", 2, KIB);
    struct client *guest = rig_session(1001);

    rig_warm("/a", (struct warm_options){0});
    ck_assert_int_eq(rig_open_as(guest, &files[0]), 1);
    files[1].denied_uid = 1001;
    rig_wait(31);
    ck_assert(!rig_is_published(guest, &files[0]));
    ck_assert_int_eq(rig_open_as(guest, &files[1]), -EACCES);
    ck_assert(rig_is_published(rig.client, &files[1]));
}
END_TEST

START_TEST(only_a_file_that_was_fetched_just_after_a_write_is_compared_again)
{
    struct scripted_file *files = rig_files("/a", 2, KIB);

    scripted_file_write(&files[0]);
    rig_warm("/a", (struct warm_options){0});
    files[0].seed++;
    rig_wait(31);
    ck_assert_ptr_null(rig_find(&files[0]));
    ck_assert_int_eq(rig_count_resident(&files[1], 1), 1);
    ck_assert_uint_eq(scripted_source.read_bytes, 3 * KIB);
}
END_TEST

START_TEST(a_pinned_file_that_changes_is_fetched_again)
{
    struct scripted_file *files = rig_files("/a", 2, KIB);

    rig_warm("/a", (struct warm_options){.pin = true});
    scripted_file_write(&files[0]);
    rig_wait(32);
    ck_assert_int_eq(rig_count_resident(files, 2), 2);
    ck_assert_int_eq(rig.cache->catalog.totals.pinned_resident_files, 2);
}
END_TEST

Suite *test_suite(void)
{
    const TTest *const tests[] = {
        a_trusted_name_is_answered_without_the_source,
        changed_and_deleted_files_are_unpublished_within_the_interval,
        a_large_folder_costs_one_listing_and_lookups_for_each_change,
        a_folder_that_nobody_reads_costs_the_source_nothing,
        cached_files_are_served_during_an_outage_and_their_age_shows,
        a_user_who_loses_one_file_loses_the_grant_for_its_segment,
        only_a_file_that_was_fetched_just_after_a_write_is_compared_again,
        a_pinned_file_that_changes_is_fetched_again,
    };

    return rig_suite("revalidation", tests, COUNT(tests));
}
