/* How datasets that are all in use divide a full cache. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/c/cache_rig.h"

enum { FILE_SIZE = 100 * KIB };

struct reader {
    const struct scripted_file *files;
    int count;
    int reads_per_step;
    int next;
};

static struct reader reader_of(const char *directory, int count, int reads_per_step)
{
    return (struct reader){rig_files(directory, count, FILE_SIZE), count, reads_per_step, 0};
}

/* Each reader goes round its files. A step takes a tenth of a second. */
static void run(struct reader *readers, int count, int steps)
{
    for (int step = 0; step < steps; step++) {
        for (struct reader *reader = readers; reader < readers + count; reader++)
            for (int i = 0; i < reader->reads_per_step; i++)
                ck_assert_int_ge(rig_open(&reader->files[reader->next++ % reader->count]), 0);
        rig_wait(0.1);
    }
}

static int resident(const struct reader *reader)
{
    return rig_count_resident(reader->files, reader->count);
}

START_TEST(a_small_job_beside_a_faster_large_one_gets_all_it_needs_and_takes_no_more)
{
    struct reader readers[] = {reader_of("/large", 200, 10), reader_of("/small", 30, 1)};

    run(readers, 1, 20);
    run(readers, 2, 30);
    ck_assert_int_eq(resident(&readers[1]), 30);
    /* A segment holds ten files. The large job did not win back the room between two misses. */
    ck_assert_uint_le(rig.cache->catalog.counters.evictions, 30 + 10);
}
END_TEST

START_TEST(a_pin_is_not_part_of_any_share)
{
    struct reader readers[] = {reader_of("/pinned", 100, 5), reader_of("/first", 100, 5),
                               reader_of("/second", 100, 5)};

    rig_warm("/pinned", (struct warm_options){.pin = true});
    run(readers, 2, 20);
    run(readers, 3, 20);
    ck_assert_int_eq(resident(&readers[0]), 100);
    ck_assert_int_ge(resident(&readers[1]), 20);
    ck_assert_int_ge(resident(&readers[2]), 20);
}
END_TEST

START_TEST(jobs_of_any_size_and_speed_settle_near_equal_shares)
{
    for (unsigned seed = 0; seed < 3; seed++) {
        struct reader readers[4];
        int count = 2 + (int)seed;
        unsigned state = seed;
        char directory[16];

        for (int i = 0; i < count; i++) {
            snprintf(directory, sizeof directory, "/%u-%d", seed, i);
            readers[i] = reader_of(directory, 20 + rand_r(&state) % 200, 1 + rand_r(&state) % 3);
            run(readers, i + 1, 200);
        }
        run(readers, count, 200);

        uint64_t evictions = rig.cache->catalog.counters.evictions;
        run(readers, count, 400);
        ck_assert_uint_eq(rig.cache->catalog.counters.evictions, evictions);
        /* The cache holds about 160 files. Each other job may be one segment over its share. */
        for (int i = 0; i < count; i++)
            ck_assert_int_ge(resident(&readers[i]),
                             MIN(readers[i].count, 160 / count - 10 * (count - 1)));
        rig_wait(31);
    }
}
END_TEST

Suite *test_suite(void)
{
    const TTest *const tests[] = {
        a_small_job_beside_a_faster_large_one_gets_all_it_needs_and_takes_no_more,
        a_pin_is_not_part_of_any_share,
        jobs_of_any_size_and_speed_settle_near_equal_shares,
    };

    return rig_suite("fairness", tests, COUNT(tests));
}
