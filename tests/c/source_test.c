/* The sources layer over real directories. NFS is covered by tests/system. */
#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/common/alloc.h"
#include "daemon/source/mounts.h"
#include "tests/c/sandbox.h"
#include "tests/c/scratch.h"
#include "tests/c/suite.h"

enum {
    ALICE = 61001,
    BOB = 61002,
    TEAM = 61100,
    SERVICE = 61200,
};

static struct event_base *loop;
static struct inbox *inbox;
static struct sources *sources;
static struct identity me;
static double timeout;
static int answers;

/* The result lasts for the next few calls. */
static const char *at(const char *name)
{
    static char paths[16][PATH_MAX];
    static unsigned turn;
    char *path = paths[turn++ % 16];

    ck_assert_int_lt(snprintf(path, PATH_MAX, "%s/%s", scratch, name), PATH_MAX);
    return path;
}

static void put(const char *name, const void *bytes, size_t size, mode_t mode)
{
    int fd = open(at(name), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);

    ck_assert_int_eq(write(fd, bytes, size), size);
    close(fd);
}

static void link_to(const char *target, const char *name)
{
    ck_assert_int_eq(symlink(target, at(name)), 0);
}

static void set_up(void)
{
    struct error error;

    umask(0);
    chmod(scratch, 0755);
    mkdir(at("data"), 0755);
    put("data/file", "hello", 5, 0644);
    me = (struct identity){.uid = geteuid(), .gid = getegid()};
    timeout = 60;
    loop = event_base_new();
    ck_assert_int_eq(inbox_new(loop, &inbox, &error), 0);
}

static void tear_down(void)
{
    sources_free(sources);
    sources = NULL;
    inbox_free(inbox);
    event_base_free(loop);
}

static void serve(const char *first, const char *second)
{
    struct sources_options options = {(const char *[]){first, second}, !!first + !!second, 4};
    struct error error;

    ck_assert_msg(sources_new(loop, inbox, &options, &sources, &error) == 0, "%s", error.text);
}

static void await(void)
{
    ck_assert_int_eq(answers, 0);
    while (!answers)
        event_base_loop(loop, EVLOOP_ONCE);
    ck_assert_int_eq(answers--, 1);
}

static void on_resolve(struct source_resolve *request)
{
    answers++;
}

static void on_list(struct source_list *request)
{
    answers++;
}

static void on_read(struct source_read *request)
{
    answers++;
}

/* The result lasts until the next call. */
static const struct source_entry *resolve(const struct identity *as, const char *path)
{
    static struct source_resolve request;

    source_entries_free(request.entries, 1);
    request = (struct source_resolve){
        .as = as, .paths = &path, .count = 1, .timeout = timeout, .done = on_resolve};
    sources_resolve(sources, &request);
    await();
    request.paths = NULL;
    return request.entries;
}

static const struct source_list *list(const struct identity *as, const char *path)
{
    static struct source_list request;

    source_entries_free(request.entries, request.count);
    request = (struct source_list){
        .as = as, .path = path, .check_access = true, .timeout = timeout, .done = on_list};
    sources_list(sources, &request);
    await();
    return &request;
}

static int fetch(const struct source_entry *entry, uint64_t offset, uint64_t length, void *buffer)
{
    struct source_read request = {.as = &me,
                                  .path = entry->path,
                                  .file = &entry->file,
                                  .offset = offset,
                                  .length = length,
                                  .buffer = buffer,
                                  .priority = PRIORITY_URGENT,
                                  .timeout = timeout,
                                  .done = on_read};

    sources_read(sources, &request);
    await();
    return request.status;
}

START_TEST(any_range_is_read_with_or_without_io_uring)
{
    const size_t size = (9 << 20) + 13;
    char *bytes = alloc_zeroed(2, size);
    struct source_report report;
    uint64_t total = 0;
    unsigned seed = 1;

    for (size_t i = 0; i < size; i++)
        bytes[i] = (char)rand_r(&seed);
    put("data/big", bytes, size, 0644);
    if (_i)
        block_io_uring();
    serve(at("data"), NULL);

    const struct source_entry *entry = resolve(&me, at("data/big"));
    ck_assert_uint_eq(entry->file.version.size, size);
    for (int round = 0; round < 12; round++) {
        size_t offset = round ? (size_t)rand_r(&seed) % size : 0;
        size_t length = round ? (size_t)rand_r(&seed) % (size - offset) >> round : size;

        ck_assert_int_eq(fetch(entry, offset, length, bytes + size), 0);
        ck_assert(memcmp(bytes + size, bytes + offset, length) == 0);
        total += length;
    }
    ck_assert(sources_report(sources, 0, &report));
    ck_assert_str_eq(report.prefix, at("data"));
    ck_assert_uint_eq(report.bytes, total);
    ck_assert(!_i || strcmp(report.method, "pread") == 0);
    ck_assert(!sources_report(sources, 1, &report));
    free(bytes);
}
END_TEST

START_TEST(a_changed_file_is_stale)
{
    char buffer[5];

    serve(at("data"), NULL);
    const struct source_entry *entry = resolve(&me, at("data/file"));
    put("data/other", "other", 5, 0644);
    if (_i == 0)
        put("data/file", "hi", 2, 0644);
    else if (_i == 1)
        rename(at("data/other"), at("data/file"));
    else
        unlink(at("data/file"));
    if (_i == 3)
        mkfifo(at("data/file"), 0644);
    ck_assert_int_eq(fetch(entry, 0, sizeof buffer, buffer), -ESTALE);
}
END_TEST

static const struct {
    const char *path;
    int status;
    const char *leads_to;
} walks[] = {
    {"data//./file", 0, "data/file"},
    {"data/relative", 0, "data/file"},
    {"data/absolute", 0, "data/file"},
    {"data/deep/../../file", 0, "data/file"},
    {"data/deep/..", 0, "data/a"},
    {"data/../data/file", 0, "data/file"},
    {"way-in/file", 0, "data/file"},
    {"data/across", 0, "more/file"},
    {"data/fifo", 0, "data/fifo"},
    {"data/missing", -ENOENT, NULL},
    {"data/missing/../file", -ENOENT, NULL},
    {"data/dangling", -ENOENT, NULL},
    {"data/file/x", -ENOTDIR, NULL},
    {"data/file/../file", -ENOTDIR, NULL},
    {"data/loop", -ELOOP, NULL},
    {"data/way-out", -EXDEV, NULL},
    {"data/..", -EXDEV, NULL},
    {"outside", -EXDEV, NULL},
    {"missing", -EXDEV, NULL},
    {"database", -EXDEV, NULL},
};

START_TEST(links_and_dots_are_resolved)
{
    mkdir(at("data/a"), 0755);
    mkdir(at("data/a/b"), 0755);
    mkdir(at("more"), 0755);
    mkfifo(at("data/fifo"), 0644);
    put("more/file", "", 0, 0644);
    put("outside", "", 0, 0644);
    put("database", "", 0, 0644);
    link_to("file", "data/relative");
    link_to(at("data/relative"), "data/absolute");
    link_to("a/b/", "data/deep");
    link_to("data", "way-in");
    link_to("../more/file", "data/across");
    link_to("nothing", "data/dangling");
    link_to("loop", "data/loop");
    link_to("../outside", "data/way-out");
    serve(at("data"), at("more"));

    for (size_t i = 0; i < sizeof walks / sizeof *walks; i++) {
        const struct source_entry *entry = resolve(&me, at(walks[i].path));

        ck_assert_msg(entry->status == walks[i].status, "%s: %d", walks[i].path, entry->status);
        ck_assert_pstr_eq(entry->path, walks[i].leads_to ? at(walks[i].leads_to) : NULL);
    }
    ck_assert_int_eq(resolve(&me, at("data/fifo"))->kind, SOURCE_OTHER);
}
END_TEST

START_TEST(a_prefix_may_be_spelled_through_a_link)
{
    link_to("data", "alias");
    serve(at("alias"), NULL);
    ck_assert_str_eq(resolve(&me, at("data/file"))->path, at("data/file"));
    ck_assert_str_eq(resolve(&me, at("alias/file"))->path, at("data/file"));
    ck_assert_uint_eq(list(&me, at("alias"))->count, 1);
}
END_TEST

START_TEST(the_root_serves_all_but_pseudo_files)
{
    char long_name[NAME_MAX + 3] = "/";

    memset(long_name + 1, 'x', NAME_MAX + 1);
    serve("/", NULL);
    ck_assert_int_eq(resolve(&me, at("data/file"))->status, 0);
    ck_assert_str_eq(resolve(&me, "/../..")->path, "/");
    ck_assert_int_eq(resolve(&me, "/dev/null")->kind, SOURCE_OTHER);
    ck_assert_int_eq(resolve(&me, "/proc/version")->status, -EXDEV);
    ck_assert_int_eq(resolve(&me, "/proc/self/root/etc/passwd")->status, -EXDEV);
    ck_assert_int_eq(resolve(&me, long_name)->status, -ENAMETOOLONG);
    ck_assert_int_eq(list(&me, "/")->error.code, 0);
}
END_TEST

START_TEST(by_default_no_local_directory_is_served)
{
    serve(NULL, NULL);
    ck_assert_int_eq(resolve(&me, at("data/file"))->status, -EXDEV);
    ck_assert_int_eq(list(&me, at("data"))->error.code, -EXDEV);
}
END_TEST

START_TEST(a_listing_is_sorted_and_follows_links)
{
    const int count = 1500;

    for (int i = 0; i < count; i++) {
        char name[32];

        snprintf(name, sizeof name, "data/link%04d", i * 7 % count);
        link_to(i ? "file" : "nothing", name);
    }
    serve(at("data"), NULL);

    const struct source_list *listing = list(&me, at("data"));
    ck_assert_uint_eq(listing->count, count + 1);
    ck_assert(!listing->entries[0].is_link);
    ck_assert_int_eq(listing->entries[1].status, -ENOENT);
    for (size_t i = 2; i < listing->count; i++) {
        const struct source_entry *entry = &listing->entries[i];

        ck_assert_str_lt(entry[-1].name, entry->name);
        ck_assert_str_eq(entry->path, at("data/file"));
        ck_assert(entry->is_link && entry->kind == SOURCE_FILE);
        ck_assert(file_version_equal(&entry->file.version, &listing->entries[0].file.version));
    }
    ck_assert_int_eq(list(&me, at("data/file"))->error.code, -ENOTDIR);
}
END_TEST

START_TEST(stopping_answers_every_request)
{
    struct source_list early = {.as = &me, .path = scratch, .timeout = 60, .done = on_list};

    serve(scratch, NULL);
    sources_list(sources, &early);
    sources_stop(sources);
    inbox_drain(inbox);
    ck_assert_int_eq(answers--, 1);
    source_entries_free(early.entries, early.count);
    ck_assert_int_eq(resolve(&me, at("data/file"))->status, -ECANCELED);
    ck_assert_int_eq(list(&me, at("data"))->error.code, -ECANCELED);
}
END_TEST

static nlink_t count_threads(void)
{
    struct stat tasks;

    ck_assert_int_eq(stat("/proc/self/task", &tasks), 0);
    return tasks.st_nlink - 2;
}

static nlink_t threads_before; /* an emulator has its own */

/* As under systemd: not root, but with these capabilities. */
static void become_service(uint32_t capabilities)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {{capabilities, capabilities, 0}};

    prctl(PR_SET_KEEPCAPS, 1);
    ck_assert_int_eq(setresuid(SERVICE, SERVICE, 0), 0);
    ck_assert_int_eq(syscall(SYS_capset, &header, sets), 0);
}

/* LeakSanitizer must be able to trace every thread at exit. */
static void become_root_again(void)
{
    ck_assert_int_eq(setresuid(0, 0, 0), 0);
    sources_free(sources);
    sources = NULL;
    while (count_threads() > threads_before)
        usleep(1000);
    prctl(PR_SET_DUMPABLE, 1);
}

START_TEST(everything_is_done_as_the_requester)
{
    struct identity alice = {ALICE, ALICE, 1, (gid_t[]){TEAM}, NULL};
    struct identity bob = {BOB, BOB, 0, NULL, NULL};

    mkdir(at("data/private"), 0700);
    mkdir(at("data/unlisted"), 0711);
    put("data/private/file", "", 0, 0644);
    put("data/unlisted/file", "", 0, 0644);
    put("data/team", "", 0, 0640);
    ck_assert_int_eq(chown(at("data/private"), ALICE, ALICE), 0);
    ck_assert_int_eq(chown(at("data/team"), 0, TEAM), 0);
    threads_before = count_threads();
    if (_i)
        become_service(1 << CAP_SETUID | 1 << CAP_SETGID | 1 << CAP_DAC_READ_SEARCH |
                       1 << CAP_DAC_OVERRIDE);
    serve(at("data"), NULL);

    for (int round = 0; round < 3; round++) {
        ck_assert_int_eq(resolve(&alice, at("data/private/file"))->status, 0);
        ck_assert_int_eq(resolve(&alice, at("data/team"))->status, 0);
        ck_assert_int_eq(resolve(&bob, at("data/team"))->status, -EACCES);
        ck_assert_int_eq(resolve(&bob, at("data/private/file"))->status, -EACCES);
        ck_assert_int_eq(resolve(&bob, at("data/private/missing"))->status, -EACCES);
        ck_assert_int_eq(resolve(&bob, at("data/private/../file"))->status, -EACCES);
        ck_assert_int_eq(resolve(&bob, at("data/unlisted/file"))->status, 0);
        ck_assert_int_eq(list(&bob, at("data/unlisted"))->error.code, -EACCES);
        ck_assert_int_eq(list(&bob, at("data"))->entries[2].status, -EACCES);
        ck_assert_int_eq(resolve(&me, at("data/private/file"))->status, 0);
    }
    become_root_again();
}
END_TEST

START_TEST(an_unprivileged_daemon_serves_only_its_own_uid)
{
    struct identity owner = {SERVICE, TEAM, 1, (gid_t[]){TEAM}, NULL};

    threads_before = count_threads();
    become_service(0);
    serve(at("data"), NULL);
    ck_assert_int_eq(resolve(&owner, at("data/file"))->status, 0);

    const struct source_entry *entry =
        resolve(&(struct identity){BOB, BOB, 0, NULL, NULL}, at("data"));
    ck_assert_int_eq(entry->status, -EPERM);
    ck_assert_ptr_nonnull(strstr(entry->reason, "CAP_SETUID"));
    become_root_again();
}
END_TEST

static void own_mounts(void)
{
    ck_assert_int_eq(unshare(CLONE_NEWNS), 0);
    ck_assert_int_eq(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
}

/* A FUSE mount that nobody serves, made after the start. */
START_TEST(a_hung_mount_holds_up_nothing_else)
{
    struct source_list stuck = {.as = &me, .timeout = 600, .done = on_list};
    char options[80];

    own_mounts();
    mkdir(at("data/hung"), 0755);
    serve(at("data"), NULL);
    int fuse = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0", fuse);
    ck_assert_int_eq(mount("nobody", at("data/hung"), "fuse", 0, options), 0);

    stuck.path = at("data/hung");
    sources_list(sources, &stuck);
    timeout = 1;
    ck_assert_int_eq(resolve(&me, at("data/hung/file"))->status, -EHOSTDOWN);
    timeout = 60;
    ck_assert_int_eq(resolve(&me, at("data/file"))->status, 0);
    sources_stop(sources);
    await();
    ck_assert_int_eq(stuck.error.code, -ECANCELED);
    close(fuse);
    ck_assert_int_eq(umount2(at("data/hung"), MNT_DETACH), 0);
}
END_TEST

START_TEST(a_covered_directory_does_not_show_the_same_file)
{
    struct mount_table *before = mount_table_read(getpid());

    own_mounts();
    ck_assert_int_eq(mount("none", at("data"), "tmpfs", 0, NULL), 0);

    struct mount_table *after = mount_table_read(getpid());
    ck_assert(!mount_tables_show_same_file(after, before, at("data/file")));
    ck_assert(mount_tables_show_same_file(after, before, at("other")));
    ck_assert(mount_tables_show_same_file(after, after, at("data/file")));
    ck_assert_uint_ne(mount_table_id(before), mount_table_id(after));
    mount_table_free(before);
    mount_table_free(after);
    ck_assert_int_eq(umount2(at("data"), MNT_DETACH), 0);
}
END_TEST

static TCase *add_case(Suite *suite, const char *name, bool possible, const char *need)
{
    TCase *tests = tcase_create(name);

    if (!possible)
        printf("SKIPPED: the '%s' tests need %s\n", name, need);
    tcase_add_checked_fixture(tests, scratch_make, scratch_remove);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    suite_add_tcase(suite, tests);
    return possible ? tests : NULL;
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("source");
    bool root = geteuid() == 0;
    bool mounts = root && unshare(CLONE_NEWNS) == 0;
    TCase *tests = add_case(suite, "directory", true, NULL);

    tcase_add_loop_test(tests, any_range_is_read_with_or_without_io_uring, 0, 2);
    tcase_add_loop_test(tests, a_changed_file_is_stale, 0, 4);
    tcase_add_test(tests, links_and_dots_are_resolved);
    tcase_add_test(tests, a_prefix_may_be_spelled_through_a_link);
    tcase_add_test(tests, the_root_serves_all_but_pseudo_files);
    tcase_add_test(tests, by_default_no_local_directory_is_served);
    tcase_add_test(tests, a_listing_is_sorted_and_follows_links);
    tcase_add_test(tests, stopping_answers_every_request);
    if ((tests = add_case(suite, "uids", root, "root"))) {
        tcase_add_loop_test(tests, everything_is_done_as_the_requester, 0, 2);
        tcase_add_test(tests, an_unprivileged_daemon_serves_only_its_own_uid);
    }
    if ((tests = add_case(suite, "mounts", mounts, "CAP_SYS_ADMIN")))
        tcase_add_test(tests, a_covered_directory_does_not_show_the_same_file);
    if ((tests = add_case(suite, "hung", mounts && access("/dev/fuse", W_OK) == 0, "FUSE")))
        tcase_add_test(tests, a_hung_mount_holds_up_nothing_else);
    return suite;
}
