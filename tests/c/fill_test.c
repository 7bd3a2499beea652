/* The life of a fill, and each way in which it can end. */
#include <errno.h>

#include "daemon/arena/fd_store.h"
#include "tests/c/cache_rig.h"

START_TEST(everyone_who_asks_shares_one_fetch)
{
    const struct scripted_file *file = scripted_file_new("/a/0", MIB);
    struct fill_waiter waiters[] = {
        {.reason = FILL_FOR_WARM}, {.priority = PRIORITY_URGENT}, {.priority = PRIORITY_URGENT}};

    scripted_source.holds_reads = true;
    for (int i = 0; i < COUNT(waiters); i++)
        rig_fill(file, &waiters[i]);
    ck_assert_int_eq(rig_find(file)->fill->state, FILL_FETCHING);
    ck_assert(!rig_is_published(rig.client, file));

    scripted_source_release_reads();
    rig_settle();
    for (int i = 0; i < COUNT(waiters); i++)
        ck_assert_int_eq(waiters[i].waiter.status, 0);
    ck_assert_int_eq(rig_count_resident(file, 1), 1);
    ck_assert(rig_is_published(rig.client, file));
    ck_assert_uint_eq(scripted_source.read_bytes, MIB);
}
END_TEST

START_TEST(an_empty_file_is_filled_without_a_read)
{
    ck_assert_int_eq(rig_open(scripted_file_new("/a/0", 0)), 1);
    ck_assert_uint_eq(scripted_source.read_bytes, 0);
}
END_TEST

START_TEST(a_failed_read_ends_the_fill_and_frees_its_memory)
{
    struct scripted_file *file = scripted_file_new("/a/0", 10 * MIB);

    file->read_status = -EIO;
    ck_assert_int_eq(rig_open(file), -EIO);
    ck_assert_uint_eq(rig.cache->arena.used, 0);
    file->read_status = 0;
    ck_assert_int_eq(rig_open(file), 1);
    ck_assert_int_eq(rig_count_resident(file, 1), 1);
}
END_TEST

START_TEST(a_file_that_changes_during_its_fill_is_dropped)
{
    struct scripted_file *file = scripted_file_new("/a/0", MIB);
    struct fill_waiter waiter = {0};

    scripted_source.holds_reads = true;
    rig_fill(file, &waiter);
    scripted_file_write(file);
    scripted_source_release_reads();
    rig_settle();
    ck_assert_int_eq(waiter.waiter.status, -ESTALE);
    ck_assert_ptr_null(rig_find(file));
    ck_assert_uint_eq(rig.cache->arena.used, 0);
}
END_TEST

START_TEST(an_outage_wakes_clients_and_only_delays_a_warm)
{
    const struct scripted_file *file = scripted_file_new("/a/0", MIB);
    struct fill_waiter warm = {.reason = FILL_FOR_WARM};
    struct fill_waiter client = {.priority = PRIORITY_URGENT};

    scripted_source.holds_reads = true;
    rig_fill(file, &warm);
    rig_fill(file, &client);
    scripted_source.is_down = true;
    scripted_source_release_reads();
    rig_wait(5);
    ck_assert_int_eq(client.waiter.status, -EHOSTDOWN);
    ck_assert_int_eq(warm.waiter.status, FILL_PENDING);

    scripted_source.is_down = false;
    rig_wait(1);
    ck_assert_int_eq(warm.waiter.status, 0);
    ck_assert_int_eq(rig_count_resident(file, 1), 1);
}
END_TEST

static void start_and_abandon(const struct scripted_file *file, struct fill_waiter *waiter)
{
    scripted_source.holds_reads = true;
    rig_fill(file, waiter);
    waiter->is_abandoned = true;
    fill_cancel_if_unwanted(rig_find(file));
    rig_settle();
}

START_TEST(a_cancelled_fill_keeps_its_memory_until_its_reads_have_ended)
{
    struct fill_waiter waiter = {0};

    start_and_abandon(scripted_file_new("/a/0", MIB), &waiter);
    ck_assert_int_eq(waiter.waiter.status, FILL_PENDING);
    ck_assert_uint_ge(rig.cache->arena.used, MIB);
    scripted_source_release_reads();
    rig_settle();
    ck_assert_int_eq(waiter.waiter.status, -ECANCELED);
    ck_assert_uint_eq(rig.cache->arena.used, 0);
}
END_TEST

START_TEST(a_cancelled_fill_starts_again_if_someone_else_asks)
{
    const struct scripted_file *file = scripted_file_new("/a/0", MIB);
    struct fill_waiter first = {0};
    struct fill_waiter second = {0};

    start_and_abandon(file, &first);
    rig_fill(file, &second);
    scripted_source_release_reads();
    rig_settle();
    ck_assert_int_eq(second.waiter.status, 0);
    ck_assert_int_eq(rig_count_resident(file, 1), 1);
}
END_TEST

START_TEST(the_rate_limit_slows_a_warm_and_not_a_miss)
{
    const struct scripted_file *files = rig_files("/a", 4, MIB);

    rig.settings.rate = MIB;
    cache_reconfigure(rig.cache);

    const struct job *job = rig_warm("/a", (struct warm_options){0});
    rig_wait(2);
    ck_assert_uint_gt(scripted_source.read_bytes, 2 * MIB - 300 * KIB);
    ck_assert_uint_lt(scripted_source.read_bytes, 2 * MIB + 300 * KIB);

    double asked_at = clock_now();
    ck_assert_int_eq(rig_open(scripted_file_new("/b/0", 2 * MIB)), 1);
    ck_assert_double_lt(clock_now() - asked_at, 0.1);
    rig_wait(3);
    ck_assert(!job_is_running(job));
    ck_assert_int_eq(rig_count_resident(files, 4), 4);
}
END_TEST

static unsigned count_fills_of_a_warm(const char *directory, unsigned connections)
{
    rig.cache->io.parallelism = parallelism_for(2, connections);
    rig_files(directory, 1100, 64);
    scripted_source.holds_reads = true;
    rig_warm(directory, (struct warm_options){0});

    unsigned fills = rig.cache->room.fills_in_flight;
    scripted_source_release_reads();
    rig_settle();
    return fills;
}

START_TEST(more_connections_put_more_files_in_flight)
{
    if (rig_skips_large_pages("fill"))
        return;

    ck_assert_uint_eq(count_fills_of_a_warm("/a", 16), 512);
    ck_assert_uint_eq(count_fills_of_a_warm("/b", 33), 1056);
}
END_TEST

START_TEST(threads_and_bytes_in_flight_follow_the_host)
{
    struct parallelism small = parallelism_for(2, 1);
    struct parallelism large = parallelism_for(224, 64);

    ck_assert(small.page_threads == 4 && small.nfs_read_threads == 1);
    ck_assert(large.page_threads == 32 && large.nfs_read_threads == 64);
    ck_assert(small.bytes_in_flight == 128UL * MIB && large.bytes_in_flight == 512UL * MIB);
}
END_TEST

/* Follows the daemon's rule for when a segment is full, with no real memory. */
static size_t count_segments_of_4_tib(uint64_t footprint)
{
    struct arena arena = {0};
    struct catalog catalog = {.arena = &arena};
    size_t count = 0;

    for (; arena.used < 4ULL << 40; count++) {
        /* Footprint 0 stands for the worst mix: each segment is closed when just half full. */
        uint64_t limit = cache_segment_max_limit(&catalog);
        uint64_t size = footprint ? footprint : limit / 2 + 1;
        uint64_t files = MIN(MAX(limit / size, 1), cache_segment_max_records(&catalog));

        arena.used += files * size;
        catalog.totals.resident_files += (int64_t)files;
    }
    return count;
}

START_TEST(four_tib_fit_in_the_fd_store_whatever_the_files_sizes)
{
    const size_t room = FD_STORE_MAX_COUNT - 2 * STANDALONE_MAX_STORED;

    ck_assert_uint_le(count_segments_of_4_tib(0), room);
    for (uint64_t footprint = 256; footprint < 1ULL << 32; footprint += footprint / 8)
        ck_assert_uint_le(count_segments_of_4_tib(footprint), room);
}
END_TEST

START_TEST(a_file_is_read_through_when_no_more_segments_can_be_mapped)
{
    rig.cache->arena.mapping_limit = 2;
    ck_assert_int_eq(rig_open(scripted_file_new("/a/0", KIB)), 1);
    ck_assert_int_eq(rig_open(scripted_file_new("/b/0", KIB)), 0);
}
END_TEST

Suite *test_suite(void)
{
    const TTest *const tests[] = {
        everyone_who_asks_shares_one_fetch,
        an_empty_file_is_filled_without_a_read,
        a_failed_read_ends_the_fill_and_frees_its_memory,
        a_file_that_changes_during_its_fill_is_dropped,
        an_outage_wakes_clients_and_only_delays_a_warm,
        a_cancelled_fill_keeps_its_memory_until_its_reads_have_ended,
        a_cancelled_fill_starts_again_if_someone_else_asks,
        the_rate_limit_slows_a_warm_and_not_a_miss,
        more_connections_put_more_files_in_flight,
        threads_and_bytes_in_flight_follow_the_host,
        four_tib_fit_in_the_fd_store_whatever_the_files_sizes,
        a_file_is_read_through_when_no_more_segments_can_be_mapped,
    };

    return rig_suite("fill", tests, COUNT(tests));
}
