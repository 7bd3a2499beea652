#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/path.h"
#include "proto/text.h"
#include "proto/units.h"
#include "tests/c/suite.h"

static const char *const spellings[][2] = {
    {"/", "/"},    {"//a///b/", "/a/b"},   {"/a/./b/.", "/a/b"},
    {"/./.", "/"}, {"/a/../b", "/a/../b"}, {"/.a/b./...", "/.a/b./..."},
};

START_TEST(paths_take_their_normal_form)
{
    char path[32];

    snprintf(path, sizeof path, "%s", spellings[_i][0]);
    ck_assert_uint_eq(path_normalize(path), strlen(spellings[_i][1]));
    ck_assert_str_eq(path, spellings[_i][1]);
}
END_TEST

START_TEST(a_prefix_ends_at_a_component)
{
    ck_assert(path_is_under("/data/a", "/data"));
    ck_assert(path_is_under("/data", "/data"));
    ck_assert(path_is_under("/data", "/"));
    ck_assert(!path_is_under("/database", "/data"));
}
END_TEST

START_TEST(the_files_of_a_clip_share_a_shard)
{
    ck_assert_uint_eq(path_shard("/a.b/clip7.npy", SHARD_BY_PREFIX, 1000),
                      path_shard("clip7.motion.pkl", SHARD_BY_PREFIX, 1000));
    ck_assert_uint_ne(path_shard("clip7.npy", SHARD_BY_PREFIX, 1000),
                      path_shard("clip8.npy", SHARD_BY_PREFIX, 1000));
}
END_TEST

static const struct {
    const char *text;
    uint64_t bytes;
} sizes[] = {
    {"0", 0},
    {"512b", 512},
    {"1.5k", 1536},
    {" 64 MiB ", 64 << 20},
    {"2gB", 2ULL << 30},
    {".5T", 1ULL << 39},
    {"25%", 250},
};

START_TEST(sizes_are_read_as_typed)
{
    struct error error;
    uint64_t bytes;

    ck_assert_int_eq(units_parse_size(sizes[_i].text, 1000, &bytes, &error), 0);
    ck_assert_uint_eq(bytes, sizes[_i].bytes);
}
END_TEST

static const char *const nonsense[] = {"",    "-1",  "1x",   "1 2", "1.2.3",
                                       "1e3", "nan", "101%", "1,5", "99999999999999999999999"};

START_TEST(a_bad_size_or_time_is_quoted_back)
{
    struct error error;
    uint64_t bytes;
    double seconds;

    ck_assert_int_eq(units_parse_size(nonsense[_i], 1000, &bytes, &error), -EINVAL);
    ck_assert_ptr_nonnull(strstr(error.text, nonsense[_i]));
    ck_assert_int_eq(units_parse_time(nonsense[_i], &seconds, &error), -EINVAL);
}
END_TEST

START_TEST(names_stay_text)
{
    const char *name = "caf\xc3\xa9\n\x1b\xc2\x9b\xff\xed\xa0\x80";
    char *shown = text_escape(name, TEXT_FOR_TERMINAL);
    char *json = text_escape(name, TEXT_FOR_JSON);

    ck_assert_str_eq(shown, "caf\xc3\xa9\\x0a\\x1b\\xc2\\x9b\\xff\\xed\\xa0\\x80");
    ck_assert_str_eq(json, "caf\xc3\xa9\n\x1b\xc2\x9b\\xff\\xed\\xa0\\x80");
    free(shown);
    free(json);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("proto");
    TCase *tests = tcase_create("proto");

    tcase_add_loop_test(tests, paths_take_their_normal_form, 0, COUNT(spellings));
    tcase_add_test(tests, a_prefix_ends_at_a_component);
    tcase_add_test(tests, the_files_of_a_clip_share_a_shard);
    tcase_add_loop_test(tests, sizes_are_read_as_typed, 0, COUNT(sizes));
    tcase_add_loop_test(tests, a_bad_size_or_time_is_quoted_back, 0, COUNT(nonsense));
    tcase_add_test(tests, names_stay_text);
    suite_add_tcase(suite, tests);
    return suite;
}
