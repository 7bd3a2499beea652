#include <errno.h>

#include "daemon/common/host.h"
#include "daemon/common/settings.h"
#include "proto/wire.h"
#include "tests/c/scratch.h"
#include "tests/c/suite.h"

static struct settings settings;
static struct error error;

static void set_up(void)
{
    scratch_make();
    clearenv();
    scratch_write("config.json", "");
    setenv("FEATURECACHE_CONFIG", "config.json", 1);
}

static void tear_down(void)
{
    settings_clear(&settings);
    scratch_remove();
}

/* Splits `line` at spaces. */
static int load(const char *line)
{
    char words[512];
    char *argv[32] = {"featurecached"};
    int argc = 1;

    snprintf(words, sizeof words, "%s", line);
    for (char *rest = words; rest && *rest;)
        argv[argc++] = strsep(&rest, " ");
    settings_clear(&settings);
    return settings_load(argc, argv, &settings, &error);
}

static void expect_refusal(const char *line, const char *words)
{
    ck_assert_int_lt(load(line), 0);
    ck_assert_msg(strstr(error.text, words), "\"%s\" lacks \"%s\"", error.text, words);
}

START_TEST(defaults_are_filled_in)
{
    ck_assert_int_eq(load(""), SETTINGS_RUN);
    ck_assert_str_eq(settings.socket, WIRE_SYSTEM_SOCKET);
    ck_assert(settings.capacity_is_default && settings.capacity > 0);
    ck_assert_double_eq_tol((double)settings.reserve, (double)host_memory().total / 10, 2);
    ck_assert_uint_eq(settings.connections, 16);
    ck_assert_double_eq(settings.revalidate, 60);
    ck_assert_double_eq(settings.idle_exit, 0);
    ck_assert_str_eq(settings.disk_reserve, "10%");
    ck_assert(!settings.sources.count && !settings.rate && !settings.disk && !settings.metrics);
}
END_TEST

START_TEST(a_flag_beats_a_variable_which_beats_the_file)
{
    scratch_write(
        "config.json",
        "{\"version\": 1, \"capacity\": \"1G\", \"connections\": 4.0, \"rate\": 5, \"pins\": "
        "[\"/a\"], \"Idle-Exit\": 1.5, \"source\": \"/s\", \"disk\": null}");
    setenv("FEATURECACHE_CAPACITY", "2G", 1);
    setenv("FEATURECACHE_RATE", "1.5k", 1);
    setenv("FEATURECACHE_PIN", "/b//; /c;", 1);
    setenv("FEATURECACHE_DISK_CAPACITY", "5%", 1);
    ck_assert_int_eq(load("--capacity=0 --source /t --source /u=nfs://host/x"), SETTINGS_RUN);
    ck_assert(settings.capacity == 0 && !settings.capacity_is_default);
    ck_assert_uint_eq(settings.rate, 1536);
    ck_assert_double_eq(settings.idle_exit, 1.5);
    ck_assert_str_eq(settings.disk_capacity, "5%");
    ck_assert(settings.pins.count == 2 && settings.sources.count == 2);
    ck_assert_str_eq(settings.pins.items[0], "/b");
    ck_assert_str_eq(settings.pins.items[1], "/c");
    ck_assert_str_eq(settings.sources.items[1], "/u=nfs://host/x");
}
END_TEST

START_TEST(a_relative_flag_starts_from_the_current_directory)
{
    ck_assert_int_eq(load("--pin ./clips/"), SETTINGS_RUN);
    ck_assert_int_eq(strncmp(settings.pins.items[0], scratch, strlen(scratch)), 0);
    ck_assert_str_eq(settings.pins.items[0] + strlen(scratch), "/clips");
}
END_TEST

START_TEST(a_users_daemon_has_its_own_defaults_and_file)
{
    unsetenv("FEATURECACHE_CONFIG");
    setenv("XDG_CONFIG_HOME", scratch, 1);
    ck_assert_int_eq(load("--user"), SETTINGS_RUN);
    ck_assert(settings.user && settings.sources.count == 1);
    ck_assert_str_eq(settings.sources.items[0], "/");
    ck_assert_double_eq(settings.idle_exit, 4 * 3600);

    scratch_write("featurecache/featurecache.json", "\xef\xbb\xbf{\r\n\"idle_exit\": 0\r\n}\r\n");
    ck_assert_int_eq(load("--user"), SETTINGS_RUN);
    ck_assert_double_eq(settings.idle_exit, 0);
}
END_TEST

static const char *const bad_flags[][2] = {
    {"--capacity lots", "--capacity: \"lots\""},
    {"--capacity", "--capacity needs a value"},
    {"--rate 10%", "--rate"},
    {"--connections 0", "--connections"},
    {"--connections 4x", "--connections"},
    {"--revalidate -1", "--revalidate"},
    {"--disk-reserve 101%", "--disk-reserve"},
    {"--metrics 9100", "HOST:PORT"},
    {"--socket=", "--socket"},
    {"--pin=", "--pin"},
    {"--source nfs://host/x", "/data=nfs://host/x"},
    {"--source /data=nfs://host/x?nfsport=0", "not a port"},
    {"--colour", "unknown option --colour"},
    {"-xy", "unknown option -xy"},
    {"/data", "unexpected argument \"/data\""},
    {"--config missing.json", "missing.json: No such file"},
    {"--config .", "Is a directory"},
    {"--config /dev/zero", "too large"},
};

START_TEST(a_bad_flag_is_named)
{
    expect_refusal(bad_flags[_i][0], bad_flags[_i][1]);
}
END_TEST

static const char *const bad_files[][2] = {
    {"{\"pin\": \"/\\\"rat\\\":\",\n\"r\\u0061t\": 1}", "config.json, line 2: \"rat\": unknown"},
    {"{\n\n\"capacity\": \"x\"}", "line 3: \"capacity\": \"x\" is not a size"},
    {"{\"capacity\": -1}", "not a size"},
    {"{\"capacity\": [1]}", "a string or a number"},
    {"{\"pin\": [\"/a\", true]}", "a list of strings"},
    {"{\"pin\": \"/a\", \"pins\": []}", "set twice"},
    {"{\"rate\": 1, \"rate\": 2}", "duplicate"},
    {"{\"disk\": \"scratch\"}", "not an absolute path"},
    {"{\"future\": 1,\n\"version\": 2}", "line 2: version 2 is newer"},
    {"{\"version\": \"one\"}", "version must be"},
    {"{\"rate\": 1,\n}", "no comma after"},
    {"{\n// why\n}", "no comments"},
    {"{'rate': 1}", "double quotes"},
    {"{\"pin\": \"/caf\xe9\"}", "UTF-8"},
    {"[]", "one object"},
};

START_TEST(a_bad_file_is_named_with_its_line)
{
    scratch_write("config.json", bad_files[_i][0]);
    expect_refusal("--check-config --capacity 1G", bad_files[_i][1]);
}
END_TEST

START_TEST(a_bad_variable_is_named)
{
    setenv("FEATURECACHE_IDLE_EXIT", "soon", 1);
    expect_refusal("", "FEATURECACHE_IDLE_EXIT: \"soon\"");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("settings");
    TCase *tests = tcase_create("settings");

    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, defaults_are_filled_in);
    tcase_add_test(tests, a_flag_beats_a_variable_which_beats_the_file);
    tcase_add_test(tests, a_relative_flag_starts_from_the_current_directory);
    tcase_add_test(tests, a_users_daemon_has_its_own_defaults_and_file);
    tcase_add_loop_test(tests, a_bad_flag_is_named, 0, sizeof bad_flags / sizeof *bad_flags);
    tcase_add_loop_test(tests, a_bad_file_is_named_with_its_line, 0,
                        sizeof bad_files / sizeof *bad_files);
    tcase_add_test(tests, a_bad_variable_is_named);
    suite_add_tcase(suite, tests);
    return suite;
}
