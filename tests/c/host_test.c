#include <sys/resource.h>
#include <sys/sysinfo.h>

#include "daemon/common/host.h"
#include "tests/c/scratch.h"
#include "tests/c/suite.h"

#define V1 "sys/fs/cgroup/memory"
#define V2 "sys/fs/cgroup"

static struct host *host;

static void set_up(void)
{
    scratch_make();
    scratch_write("proc/meminfo", "MemTotal:  1000 kB\nMemFree:  10 kB\nMemAvailable:  800 kB\n");
    host = host_new(scratch);
}

static void tear_down(void)
{
    host_free(host);
    scratch_remove();
}

static void expect(uint64_t total, uint64_t available)
{
    struct host_memory memory = host_measure(host);

    ck_assert_uint_eq(memory.total, total);
    ck_assert_uint_eq(memory.available, available);
}

static void write_nested_limits(void)
{
    scratch_write("proc/self/cgroup", "0::/pod/job\n");
    scratch_write(V2 "/pod/memory.max", "9000\n");
    scratch_write(V2 "/pod/memory.current", "8500\n");
    scratch_write(V2 "/pod/memory.stat", "file 5000\nshmem 4700\ninactive_file 200\n"
                                         "active_file 100\nslab_reclaimable 10\n");
    scratch_write(V2 "/pod/job/memory.max", "max\n");
    scratch_write(V2 "/pod/job/memory.high", "6000\n");
    scratch_write(V2 "/pod/job/memory.current", "1000\n");
}

START_TEST(without_a_limit_the_host_decides)
{
    scratch_write("proc/self/cgroup", "0::/job\n");
    scratch_write(V2 "/job/memory.max", "max\n");
    scratch_write(V2 "/job/memory.current", "1000000\n");
    expect(1000 * 1024, 800 * 1024);
}
END_TEST

START_TEST(an_outer_group_can_run_out_first_and_shmem_is_not_free)
{
    write_nested_limits();
    expect(6000, 810);
    scratch_write(V2 "/pod/job/memory.current", "7000\n");
    expect(6000, 0);
}
END_TEST

START_TEST(a_v1_container_sees_only_the_end_of_its_path)
{
    scratch_write("proc/self/cgroup", "5:cpu:/x\n4:hugetlb,memory:/docker/abc/job\n0::/\n");
    scratch_write(V1 "/job/memory.limit_in_bytes", "9223372036854771712\n");
    scratch_write(V1 "/job/memory.usage_in_bytes", "3000\n");
    scratch_write(V1 "/job/memory.stat", "cache 2900\nhierarchical_memory_limit 5000\n"
                                         "total_inactive_file 30\ntotal_active_file 4\n");
    expect(5000, 2034);
}
END_TEST

START_TEST(a_move_to_another_group_is_followed)
{
    write_nested_limits();
    scratch_write("proc/self/cgroup", "0::/\n");
    expect(1000 * 1024, 800 * 1024);
    scratch_write("proc/self/cgroup", "0::/pod\n");
    expect(9000, 810);
}
END_TEST

START_TEST(it_answers_when_descriptors_have_run_out)
{
    struct rlimit files;

    write_nested_limits();
    expect(6000, 810);
    scratch_write(V2 "/pod/memory.current", "8600\n");
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, files.rlim_max});
    struct host_memory opened_before = host_measure(host);
    struct host_memory never_opened = host_memory();
    setrlimit(RLIMIT_NOFILE, &files);
    ck_assert_uint_eq(opened_before.available, 710);
    ck_assert_uint_gt(never_opened.available, 0);
}
END_TEST

START_TEST(this_machine_has_no_more_than_its_ram)
{
    struct host_memory memory = host_memory();
    struct sysinfo system;

    sysinfo(&system);
    ck_assert_uint_le(memory.total, system.totalram * system.mem_unit);
    ck_assert_uint_le(memory.available, memory.total);
    ck_assert_uint_gt(memory.available, 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("host");
    TCase *tests = tcase_create("host");

    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, without_a_limit_the_host_decides);
    tcase_add_test(tests, an_outer_group_can_run_out_first_and_shmem_is_not_free);
    tcase_add_test(tests, a_v1_container_sees_only_the_end_of_its_path);
    tcase_add_test(tests, a_move_to_another_group_is_followed);
    tcase_add_test(tests, it_answers_when_descriptors_have_run_out);
    tcase_add_test(tests, this_machine_has_no_more_than_its_ram);
    suite_add_tcase(suite, tests);
    return suite;
}
