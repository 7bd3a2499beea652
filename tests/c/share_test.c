/* Which segments a user may map, when another user fetched their files. */
#include <errno.h>

#include "daemon/cache/catalog/grant.h"
#include "tests/c/cache_rig.h"

/* The user maps every file that they may read, and no segment with one that they may not. */
static void check_reads(struct client *user, const struct scripted_file *files, int count)
{
    uid_t uid = user->principal->identity.uid;

    for (int i = 0; i < count; i++)
        ck_assert_int_eq(rig_open_as(user, &files[i]), files[i].denied_uid == uid ? -EACCES : 1);
    for (int i = 0; i < count; i++)
        if (files[i].denied_uid == uid)
            ck_assert(!grant_allows(rig_find(&files[i])->segment, user->principal));
}

START_TEST(a_segment_that_the_user_may_read_in_full_is_shared_as_it_is)
{
    const struct scripted_file *files = rig_files("/a", 2, KIB);

    rig_warm("/a", (struct warm_options){0});
    check_reads(rig_session(1001), files, 2);
    ck_assert_uint_eq(rig.cache->arena.last_id, 1);
}
END_TEST

START_TEST(unreadable_files_are_set_apart_in_a_full_cache_with_no_second_fetch)
{
    if (rig_skips_large_pages("share"))
        return;

    struct scripted_file *files = rig_files("/a", 790, 20 * KIB);

    for (int i = 7; i < 790; i += 50)
        files[i].denied_uid = 1001;
    rig_warm("/a", (struct warm_options){0});
    check_reads(rig_session(1001), files, 790);
    ck_assert_int_eq(rig_count_resident(files, 790), 790);
    ck_assert_uint_eq(scripted_source.read_bytes, 790 * 20 * KIB);
}
END_TEST

START_TEST(users_who_may_read_different_files_settle_on_one_layout)
{
    struct scripted_file *files = rig_files("/a", 200, 20 * KIB);
    struct client *users[] = {rig_session(1001), rig_session(1002), rig_session(1003)};

    for (int i = 0; i < 200; i += 10)
        files[i].denied_uid = 1001 + (uid_t)i % 3;
    rig_warm("/a", (struct warm_options){0});
    for (int i = 0; i < 6; i++)
        check_reads(users[i % 3], files, 200);

    uint32_t last_id = rig.cache->arena.last_id;
    rig_wait(31);
    for (int i = 0; i < 3; i++)
        check_reads(users[i], files, 200);
    ck_assert_uint_eq(rig.cache->arena.last_id, last_id);
}
END_TEST

Suite *test_suite(void)
{
    const TTest *const tests[] = {
        a_segment_that_the_user_may_read_in_full_is_shared_as_it_is,
        unreadable_files_are_set_apart_in_a_full_cache_with_no_second_fetch,
        users_who_may_read_different_files_settle_on_one_layout,
    };

    return rig_suite("share", tests, COUNT(tests));
}
