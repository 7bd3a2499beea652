#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

#include "daemon/disk/disk.h"
#include "daemon/disk/disk_catalog.h"
#include "tests/c/sandbox.h"
#include "tests/c/scratch.h"
#include "tests/c/suite.h"

#define PRIVATE "tier/featurecache-2"

enum {
    MIB = 1 << 20,
    LARGEST = 20 * MIB,
    SLACK = 2 * DISK_BLOCK,
};

static struct event_base *loop;
static struct inbox *inbox;
static struct disk *disk;
static struct error error;
static char *truth; /* the bytes of every file */
static char *landing;
static bool finished;

static int reopen(const char *capacity, const char *reserve)
{
    disk_close(disk);
    disk = NULL;
    return disk_open(inbox, &(struct disk_options){"tier", capacity, reserve}, &disk, &error);
}

static void set_up(void)
{
    scratch_make();
    loop = event_base_new();
    ck_assert_int_eq(inbox_new(loop, &inbox, &error), 0);
    truth = aligned_alloc(DISK_BLOCK, LARGEST + SLACK);
    landing = aligned_alloc(DISK_BLOCK, LARGEST + SLACK);
    for (uint64_t i = 0; i < (LARGEST + SLACK) / 8; i++)
        ((uint64_t *)truth)[i] = (i + 1) * 0x9e3779b97f4a7c15;
}

static void tear_down(void)
{
    disk_close(disk);
    inbox_free(inbox);
    event_base_free(loop);
    free(truth);
    free(landing);
    umount("tier");
    scratch_remove();
}

static struct file_version version_of(uint64_t inode, uint64_t size)
{
    return (struct file_version){{7, inode}, size, 1000, 2000};
}

static void wait_for_done(void)
{
    ck_assert(!finished);
    while (!finished)
        event_base_loop(loop, EVLOOP_ONCE);
    finished = false;
}

static void on_written(struct disk_write *request)
{
    finished = true;
}

static void on_read(struct disk_read *request)
{
    finished = true;
}

static int append(struct disk_copy *copy, const char *bytes, uint64_t length)
{
    struct disk_write request = {bytes, length, on_written, 1};

    disk_copy_append(copy, &request);
    wait_for_done();
    return request.status;
}

/* In pieces of random lengths. Returns 1 if the tier will not take it. */
static int store_from(struct file_version version, const char *bytes)
{
    struct disk_copy *copy = disk_copy_begin(disk, &version, "/data/file", version.id.inode);
    uint64_t at = 0;
    int status = 1;

    while (copy) {
        uint64_t piece = (uint64_t)(1 + random() % 11) * DISK_PIECE_ALIGNMENT;

        piece = piece < version.size - at ? piece : version.size - at;
        status = append(copy, bytes + at, piece);
        at += piece;
        if (status || at == version.size)
            break;
    }
    disk_copy_end(copy);
    return status;
}

static int store(uint64_t inode, uint64_t size)
{
    return store_from(version_of(inode, size), truth);
}

static bool has(uint64_t inode, uint64_t size)
{
    struct file_version version = version_of(inode, size);

    return disk_has(disk, &version);
}

static int fetch(struct file_version version, uint64_t offset, uint64_t length, char *buffer)
{
    struct disk_read request = {&version, offset,          length,     buffer,
                                on_read,  PRIORITY_URGENT, .status = 1};

    memset(buffer, 0x55, length + 1);
    disk_read(disk, &request);
    wait_for_done();
    ck_assert_int_eq(buffer[length], 0x55);
    return request.status;
}

static void expect_whole(uint64_t inode, uint64_t size)
{
    ck_assert_int_eq(fetch(version_of(inode, size), 0, size, landing), 0);
    ck_assert(memcmp(landing, truth, size) == 0);
}

/* Returns how many files match, and the first one's name. */
static size_t matches(const char *pattern, char first[PATH_MAX])
{
    glob_t found = {0};

    if (glob(pattern, 0, NULL, &found) == 0 && first)
        snprintf(first, PATH_MAX, "%s", found.gl_pathv[0]);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void flip_bit(const char *path, uint64_t offset)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);
    char byte;

    ck_assert_int_ge(fd, 0);
    ck_assert_int_eq(pread(fd, &byte, 1, (off_t)offset), 1);
    byte = (char)(byte ^ 1 << random() % 8);
    ck_assert_int_eq(pwrite(fd, &byte, 1, (off_t)offset), 1);
    close(fd);
}

static const uint64_t sizes[] = {0, 1, 4095, 4096, 4097, MIB, 2 * MIB, 3 * MIB + 5, LARGEST - 3};

START_TEST(any_range_reads_back_into_any_buffer)
{
    srandom((unsigned)_i);
    if (_i % 2)
        block_io_uring();
    ck_assert_int_eq(reopen(NULL, NULL), 0);
    for (uint64_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        const char *bytes = truth + (_i / 2 ? 64 : 0);
        struct file_version version = version_of(i, sizes[i]);

        ck_assert_int_eq(store_from(version, bytes), 0);
        for (int turn = 0; turn < 16; turn++) {
            uint64_t offset = turn ? (uint64_t)random() % (sizes[i] + 1) : 0;
            uint64_t length = sizes[i] - offset;
            char *buffer = landing + (turn % 2 ? (uint64_t)random() : offset) % DISK_BLOCK;

            if (turn > 1)
                length = (uint64_t)random() % (length + 1) >> random() % 12;
            ck_assert_int_eq(fetch(version, offset, length, buffer), 0);
            ck_assert(memcmp(buffer, bytes + offset, length) == 0);
        }
        ck_assert_int_eq(fetch(version, sizes[i], 1, landing), -ERANGE);
        ck_assert(disk_has(disk, &version));
    }
}
END_TEST

START_TEST(one_flipped_bit_is_never_served)
{
    const uint64_t size = 40 * DISK_BLOCK;
    char path[PATH_MAX];

    srandom(1);
    for (uint64_t turn = 0; turn < 20; turn++) {
        uint64_t byte = (uint64_t)random() % size;

        ck_assert_int_eq(reopen(NULL, NULL), 0);
        ck_assert_int_eq(store(1, size), 0);
        ck_assert_uint_eq(matches(PRIVATE "/*.copy", path), 1);
        flip_bit(path, turn % 4 ? byte : size + byte / DISK_BLOCK * 8);
        ck_assert_int_eq(fetch(version_of(1, size), byte ^ 100, 1, landing), -EBADMSG);
        ck_assert(!has(1, size));
        ck_assert_uint_eq(disk_report(disk).damaged, 1);
        ck_assert_uint_eq(disk_report(disk).used, 0);
    }
}
END_TEST

START_TEST(a_cut_swapped_or_missing_copy_is_dropped)
{
    ck_assert_int_eq(reopen(NULL, NULL), 0);
    for (uint64_t inode = 1; inode <= 3; inode++)
        ck_assert_int_eq(store(inode, 9000), 0);
    ck_assert_int_eq(truncate(PRIVATE "/0000000000000001.copy", 5000), 0);
    ck_assert_int_eq(rename(PRIVATE "/0000000000000003.copy", PRIVATE "/0000000000000002.copy"), 0);
    for (uint64_t inode = 1; inode <= 3; inode++)
        ck_assert_int_eq(fetch(version_of(inode, 9000), 0, 10, landing),
                         inode < 3 ? -EBADMSG : -ENOENT);
    ck_assert_uint_eq(disk_report(disk).files, 0);
    ck_assert_ptr_null(disk_report(disk).fault);
}
END_TEST

START_TEST(a_new_version_replaces_the_old)
{
    struct file_version newer = version_of(1, 5000);

    newer.ctime_ns++;
    ck_assert_int_eq(reopen(NULL, NULL), 0);
    ck_assert_int_eq(store(1, 5000), 0);
    ck_assert_int_eq(store(1, 5000), 1);
    ck_assert_int_eq(fetch(newer, 0, 1, landing), -ENOENT);
    ck_assert_int_eq(store_from(newer, truth + 8), 0);
    ck_assert_int_eq(reopen(NULL, NULL), 0);
    ck_assert(disk_has(disk, &newer) && !has(1, 5000));
    ck_assert_uint_eq(matches(PRIVATE "/*.copy", NULL), 1);
}
END_TEST

START_TEST(an_unfinished_copy_leaves_nothing)
{
    struct file_version version = version_of(1, 3 * MIB);

    ck_assert_int_eq(reopen("4M", NULL), 0);
    struct disk_copy *copy = disk_copy_begin(disk, &version, "/data/file", 0);
    ck_assert_ptr_null(disk_copy_begin(disk, &version, "/data/link", 0));
    ck_assert_int_eq(store(2, 2 * MIB), 1);
    ck_assert_int_eq(append(copy, truth, MIB), 0);
    ck_assert(!disk_has(disk, &version));
    disk_copy_end(copy);
    ck_assert_int_eq(store(2, 2 * MIB), 0);
    ck_assert_int_eq(reopen(NULL, NULL), 0);
    ck_assert_uint_eq(matches(PRIVATE "/0*", NULL), 1);
}
END_TEST

static bool is_owned_by_two(void *context, const char *path, uid_t owner)
{
    ck_assert_str_eq(path, "/data/file");
    return owner == 2;
}

START_TEST(a_restart_keeps_copies_and_deletes_only_its_own_leftovers)
{
    struct stat directory;

    scratch_write(PRIVATE "/00000000000000aa.part", "torn");
    scratch_write(PRIVATE "/00000000000000ab.copy", "unrecorded");
    scratch_write(PRIVATE "/ab.copy", "foreign");
    scratch_write("tier/featurecache-2025/notes", "foreign");
    ck_assert_int_eq(reopen(NULL, NULL), 0);
    for (uint64_t inode = 1; inode <= 4; inode++)
        ck_assert_int_eq(store(inode, 5000), 0);
    ck_assert_int_eq(reopen(NULL, NULL), 0);
    ck_assert_uint_eq(disk_remove_if(disk, is_owned_by_two, NULL), 5000);
    disk_close(disk);
    disk = NULL;

    flip_bit(PRIVATE "/catalog", 30);
    ck_assert_int_eq(reopen(NULL, NULL), 0);
    ck_assert(!has(1, 5000) && !has(2, 5000));
    expect_whole(3, 5000);
    expect_whole(4, 5000);
    ck_assert_int_eq(reopen(NULL, NULL), 0);
    ck_assert_uint_eq(matches(PRIVATE "/0*", NULL), 2);
    ck_assert_int_eq(access(PRIVATE "/ab.copy", F_OK), 0);
    ck_assert_int_eq(stat(PRIVATE, &directory), 0);
    ck_assert_int_eq(directory.st_mode & 07777, 0700);
}
END_TEST

START_TEST(a_newer_format_and_a_second_daemon_are_refused)
{
    struct disk *second;

    scratch_write("tier/featurecache-3/catalog", "future");
    ck_assert_int_lt(reopen(NULL, NULL), 0);
    ck_assert_ptr_nonnull(strstr(error.text, "newer featurecached"));
    ck_assert_uint_eq(matches("tier/*", NULL), 1);
    ck_assert_int_eq(rename("tier/featurecache-3", "aside"), 0);
    ck_assert_int_eq(reopen(NULL, NULL), 0);
    ck_assert_int_eq(disk_open(inbox, &(struct disk_options){.directory = "tier"}, &second, &error),
                     -EBUSY);
}
END_TEST

static void let_two_hours_pass(void)
{
    struct list copies, leftovers;
    uint64_t serial;

    disk_close(disk);
    disk = NULL;
    list_init(&copies);
    list_init(&leftovers);
    int directory = disk_catalog_open("tier", &error);
    ck_assert_int_eq(disk_catalog_load(directory, &copies, &leftovers, &serial), 0);
    list_for_each (entry, &copies, struct disk_entry, link)
        entry->used_ns -= 7200 * 1000000000LL;
    disk_catalog_rewrite(directory, &copies);
    list_for_each (entry, &copies, struct disk_entry, link)
        free(entry);
    close(directory);
}

START_TEST(only_idle_copies_make_room_and_oldest_first)
{
    ck_assert_int_eq(reopen("3.5M", NULL), 0);
    for (uint64_t inode = 1; inode <= 4; inode++)
        ck_assert_int_eq(store(inode, MIB), inode == 4);
    let_two_hours_pass();
    ck_assert_int_eq(reopen("3.5M", NULL), 0);
    expect_whole(1, MIB);
    ck_assert_int_eq(store(5, 4 * MIB), 1);
    ck_assert_int_eq(store(4, MIB), 0);
    ck_assert(has(1, MIB) && !has(2, MIB) && has(3, MIB));
    ck_assert_int_eq(reopen("1.5M", NULL), 0);
    ck_assert(has(4, MIB) && disk_report(disk).files == 1);
}
END_TEST

START_TEST(a_directory_that_vanishes_turns_the_tier_off)
{
    ck_assert_int_eq(reopen(NULL, NULL), 0);
    ck_assert_int_eq(rmdir(PRIVATE), 0);
    ck_assert_int_lt(store(1, 10), 0);
    ck_assert_ptr_nonnull(disk_report(disk).fault);
    ck_assert_int_eq(store(1, 10), 1);
}
END_TEST

static void mount_small_disk(void)
{
    ck_assert_int_eq(unshare(CLONE_NEWNS), 0);
    ck_assert_int_eq(mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL), 0);
    ck_assert_int_eq(mkdir("tier", 0755), 0);
    ck_assert_int_eq(mount("tmpfs", "tier", "tmpfs", 0, "size=8m"), 0);
}

START_TEST(the_reserve_of_free_space_is_kept)
{
    struct statvfs space;

    mount_small_disk();
    ck_assert_int_eq(reopen(NULL, "50%"), 0);
    for (uint64_t inode = 1; inode <= 5; inode++)
        ck_assert_int_eq(store(inode, MIB), inode > 3);
    ck_assert_int_eq(statvfs("tier", &space), 0);
    ck_assert_uint_ge(space.f_bavail * space.f_frsize, 4 * MIB);
}
END_TEST

START_TEST(a_disk_that_a_neighbour_fills_keeps_its_copies_and_later_takes_more)
{
    struct file_version version = version_of(2, MIB);

    mount_small_disk();
    ck_assert_int_eq(reopen(NULL, NULL), 0);
    ck_assert_int_eq(store(1, MIB), 0);
    struct disk_copy *copy = disk_copy_begin(disk, &version, "/data/file", 0);
    int neighbour = creat("tier/neighbour", 0600);
    ck_assert_int_ge(neighbour, 0);
    ck_assert_int_lt(write(neighbour, truth, LARGEST), LARGEST);
    close(neighbour);
    ck_assert_int_eq(append(copy, truth, MIB), -ENOSPC);
    disk_copy_end(copy);
    ck_assert_ptr_nonnull(strstr(disk_report(disk).fault, "No space"));
    expect_whole(1, MIB);
    ck_assert_int_eq(store(3, 2 * MIB), 1);

    ck_assert_int_eq(unlink("tier/neighbour"), 0);
    ck_assert_int_eq(store(3, 2 * MIB), 0);
    ck_assert_ptr_null(disk_report(disk).fault);
    ck_assert_int_eq(reopen(NULL, NULL), 0);
    expect_whole(1, MIB);
    ck_assert(!has(2, MIB));
}
END_TEST

static bool may_mount(void)
{
    return unshare(CLONE_NEWNS) == 0;
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("disk");
    TCase *tests = tcase_create("disk");

    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, any_range_reads_back_into_any_buffer, 0, 4);
    tcase_add_test(tests, one_flipped_bit_is_never_served);
    tcase_add_test(tests, a_cut_swapped_or_missing_copy_is_dropped);
    tcase_add_test(tests, a_new_version_replaces_the_old);
    tcase_add_test(tests, an_unfinished_copy_leaves_nothing);
    tcase_add_test(tests, a_restart_keeps_copies_and_deletes_only_its_own_leftovers);
    tcase_add_test(tests, a_newer_format_and_a_second_daemon_are_refused);
    tcase_add_test(tests, only_idle_copies_make_room_and_oldest_first);
    tcase_add_test(tests, a_directory_that_vanishes_turns_the_tier_off);
    if (may_mount()) {
        tcase_add_test(tests, the_reserve_of_free_space_is_kept);
        tcase_add_test(tests, a_disk_that_a_neighbour_fills_keeps_its_copies_and_later_takes_more);
    } else {
        puts("SKIPPED: the tests of a full disk need root, to mount a small one");
    }
    suite_add_tcase(suite, tests);
    return suite;
}
