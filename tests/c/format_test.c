/*
 * Tests what the system tests cannot see: which bytes a parse asks for, and its limits. Each test
 * builds its own file.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/tree.h"
#include "tests/c/suite.h"
#include "tests/c/table_audit.h"

#define PLAIN_HEADER "{'descr': '<f2', 'fortran_order': False, 'shape': (1024, 512), }"
#define PUT(literal) put(literal, sizeof(literal) - 1)

enum {
    MEBIBYTE = 1 << 20,
};

static uint8_t file[4 * MEBIBYTE];
static size_t size;
static struct table_audit audit;

static void reset(void)
{
    free(audit.table);
    audit.table = NULL;
    size = 0;
}

static void put(const void *bytes, size_t count)
{
    memcpy(file + size, bytes, count);
    size += count;
}

static void put_number(uint64_t number, size_t width)
{
    put(&number, width);
}

static void put_many(int byte, size_t count)
{
    memset(file + size, byte, count);
    size += count;
}

static void put_npy(const char *header, size_t data_size)
{
    PUT("\x93NUMPY\1\0");
    put_number(strlen(header), 2);
    put(header, strlen(header));
    put_many(7, data_size);
}

static const struct table *parse(void)
{
    free(audit.table);
    audit = table_audit(file, size, UINT64_MAX);
    return audit.table;
}

static void expect_refusal(const char *cause)
{
    const struct table *table = parse();

    ck_assert_msg(table->refusal, "not refused, though: %s", cause);
    ck_assert_msg(strstr(table_at(table, table->refusal), cause), "%s",
                  (const char *)table_at(table, table->refusal));
}

static const struct table_array *expect_array(const char *key)
{
    const struct table *table = parse();

    ck_assert_msg(!table->refusal, "%s", (const char *)table_at(table, table->refusal));
    ck_assert_ptr_nonnull(table_find(table, key));
    return table_find(table, key);
}

START_TEST(an_npy_needs_only_its_header_and_has_a_small_table)
{
    put_npy(PLAIN_HEADER, MEBIBYTE);

    const struct table_array *array = expect_array("");
    ck_assert_uint_eq(array->place, TABLE_IN_FILE);
    ck_assert_uint_eq(array->offset, size - MEBIBYTE);
    ck_assert_uint_eq(audit.rounds, 1);
    ck_assert_uint_le(audit.table->size, 136);
}
END_TEST

START_TEST(every_cut_of_an_npy_is_refused)
{
    put_npy("{'descr': [('a', '<i2', (2,))], 'fortran_order': True, 'shape': (3,)}", 12);
    expect_array("");
    while (--size > sizeof "NUMPY")
        expect_refusal("truncated");
}
END_TEST

static const char *const bad_headers[][2] = {
    {"{'descr': '<f3', 'fortran_order': False, 'shape': ()}", "'<f3' is not supported"},
    {"{'descr': '<M8[0s]', 'fortran_order': False, 'shape': ()}", "is not supported"},
    {"{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}", "negative"},
    {"{'descr': '<f4', 'fortran_order': False, 'shape': (0, 4611686018427387904)}", "large"},
    {"{'descr': '<f4', 'fortran_order': False, 'shape': (3)}", "shape is not valid"},
    {"{'descr': '<f4', 'fortran_order': 0, 'shape': ()}", "fortran_order"},
    {"{'descr': '<f4', 'shape': ()}", "is not descr"},
    {"{'descr': [('a', 'u1'), ('a', 'u1')], 'fortran_order': False, 'shape': ()}", "two fields"},
    {"{'descr': [('a', 'O')], 'fortran_order': False, 'shape': ()}", "holds objects"},
    {"{'descr': __import__('os')}", "cannot be parsed"},
    {"{'descr': '\\", "cannot be parsed"},
};

START_TEST(a_bad_npy_header_is_refused_with_its_cause)
{
    put_npy(bad_headers[_i][0], 64);
    expect_refusal(bad_headers[_i][1]);
}
END_TEST

static const char *const spellings[][2] = {
    {"{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L), }", "<f4"},
    {"{\"shape\":(2,3),\"fortran_order\":False,\"descr\":\"=i8\"}\r\n", "<i8"},
    {"{'descr': '<u1', 'fortran_order': False, 'shape': (2,)}", "|u1"},
    {"{'descr': '?', 'fortran_order': False, 'shape': (2,)}", "|b1"},
    {"{'descr': 'float32', 'fortran_order': False, 'shape': (2,)}", "<f4"},
    {"{'descr': [(u'\xe9', '<i2')], 'fortran_order': False, 'shape': ()}", "[('é', '<i2')]"},
};

START_TEST(other_writers_headers_are_read)
{
    put_npy(spellings[_i][0], 64);

    const struct table_array *array = expect_array("");
    ck_assert_str_eq(table_at(audit.table, array->dtype), spellings[_i][1]);
}
END_TEST

START_TEST(a_stored_npz_member_is_not_fetched)
{
    PUT("PK\3\4");
    put_many(0, 22);
    put_number(sizeof "a.npy" - 1, 4);
    PUT("a.npy");

    size_t member = size;
    put_npy(PLAIN_HEADER, MEBIBYTE);

    size_t directory = size;
    PUT("PK\1\2");
    put_many(0, 16);
    put_number(directory - member, 4);
    put_number(directory - member, 4);
    put_number(sizeof "a.npy" - 1, 2);
    put_many(0, 16);
    PUT("a.npy");

    size_t end = size;
    PUT("PK\5\6\0\0\0\0\1\0\1\0");
    put_number(end - directory, 4);
    put_number(directory, 4);
    put_number(0, 2);

    ck_assert_uint_eq(expect_array("a")->offset, directory - MEBIBYTE);
    ck_assert_uint_lt(audit.fetched, MEBIBYTE / 8);
}
END_TEST

START_TEST(safetensors_that_begin_like_a_pickle_need_only_their_header)
{
    put_number(0x0280, 8);
    PUT("{\"a\": {\"dtype\": \"BF16\", \"shape\": [524288], \"data_offsets\": [0, 1048576]}}");
    put_many(' ', 8 + 0x0280 - size);
    put_many(0, MEBIBYTE);

    const struct table_array *array = expect_array("a");
    ck_assert_str_eq(table_at(audit.table, array->dtype), "bfloat16");
    ck_assert_uint_lt(audit.fetched, 2048);

    size++;
    expect_refusal("do not fill the file");
    size -= 2;
    expect_refusal("truncated");
}
END_TEST

START_TEST(raw_bytes_that_begin_like_a_pickle_are_refused_cheaply)
{
    unsigned seed = 1;
    unsigned costly = 0;

    size = MEBIBYTE / 16;
    for (unsigned trial = 0; trial < 256; trial++) {
        for (size_t i = 0; i < size; i++)
            file[i] = (uint8_t)(rand_r(&seed) >> 8);
        file[0] = 0x80;
        file[1] = 2;
        file[2] = (uint8_t)trial;
        ck_assert(parse()->refusal);
        costly += audit.fetched >= size;
    }
    ck_assert_uint_eq(costly, 0);
}
END_TEST

START_TEST(raw_bytes_are_not_taken_for_a_pickle_with_no_header)
{
    unsigned seed = 1;

    size = 2048;
    for (unsigned trial = 0; trial < 2 * 256; trial++) {
        for (size_t i = 0; i < size; i++)
            file[i] = (uint8_t)(trial < 256 || i == 0 ? trial : (unsigned)rand_r(&seed) >> 8);
        ck_assert_uint_eq(parse()->format, TABLE_UNKNOWN);
        ck_assert_uint_eq(audit.rounds, 1);
    }
}
END_TEST

START_TEST(positions_in_a_stacked_list_have_no_entries)
{
    struct table_item item;

    PUT("\x80\2](K\1");
    put_many('2', 999);
    PUT("e.");
    ck_assert_uint_eq(table_trailer(parse()).array_count, 1);
    ck_assert(table_find_item(audit.table, "999", &item));
    ck_assert_uint_eq(item.offset, item.array->offset + 999 * sizeof(int64_t));
    ck_assert(!table_find_item(audit.table, "1000", &item));
    ck_assert(!table_find_item(audit.table, "99999999999999999999", &item));
}
END_TEST

START_TEST(a_stacked_list_is_aligned_and_the_tree_says_where_the_pickle_ends)
{
    static const int64_t expected[] = {1, -2, 3};

    PUT("\x80\2}X\1\0\0\0a](K\1J\xfe\xff\xff\xffK\3es.");
    size_t end = size;
    PUT("\x80\2N.");

    const struct table_array *array = expect_array("a");
    ck_assert_uint_eq(array->place, TABLE_IN_TABLE);
    ck_assert_uint_eq(array->offset % 64, 0);
    ck_assert_mem_eq(table_at(audit.table, array->offset), expected, sizeof expected);

    const struct tree *tree = table_at(audit.table, audit.table->tree);
    ck_assert_uint_eq(tree->end, end);
    ck_assert_uint_eq(tree->flags, 0);
}
END_TEST

#define BAD(pickle, cause) {pickle, sizeof(pickle) - 1, cause}

static const struct {
    const char *bytes;
    size_t size;
    const char *cause;
} bad_pickles[] = {
    BAD("\x80\2cos\nsystem\n.", "os.system"),
    BAD("\x80\2(ios\nsystem\n.", "os.system"),
    BAD("\x80\2c\x1b[2J\n\xff\n.", "\\x1b[2J.\\xff"),
    BAD("\x80\2cnumpy\nndarray\n.", "numpy.ndarray itself"),
    BAD("\x80\2cnumpy\nndarray\n)R.", "calls numpy.ndarray"),
    BAD("\x80\2]q\0h\0a.", "cyclic"),
    BAD("\x80\2Nr\xff\xff\xff\x7f.", "MiB of memory"),
    BAD("\x80\2h\5.", "refers to an object"),
    BAD("\x80\2N(\x85.", "underflows"),
    BAD("\x80\2Nt.", "lacks a mark"),
    BAD("\x80\2}(Nu.", "cannot hold"),
    BAD("\x80\2NQ.", "persistent"),
    BAD("(lp0\nI1x\na.", "an integer"),
    BAD("(lp0\nF1x\na.", "a float"),
    BAD("(lp0\nS'\\x4'\na.", "a string"),
    BAD("(lp0\nV\\U00110000\na.", "a string"),
    BAD("(lp0\ng-1\na.", "memo"),
    BAD("(lp0\n(Nd.", "without a value"),
    BAD("(lp0\nI1", "truncated"),
    BAD("\x80\4\x8c\2\xc0\x80.", "UTF-8"),
    BAD("\x80\4\x8e\xff\xff\xff\xff\xff\xff\xff\xff.", "truncated"),
    BAD("\x80\5\x97.", "out of band"),
};

START_TEST(a_bad_pickle_is_refused_with_its_cause)
{
    put(bad_pickles[_i].bytes, bad_pickles[_i].size);
    expect_refusal(bad_pickles[_i].cause);
}
END_TEST

START_TEST(nesting_is_read_up_to_the_limit)
{
    PUT("\x80\2K\1");
    put_many(0x85, TREE_MAX_DEPTH);
    PUT(".");
    ck_assert_uint_eq(parse()->array_count, 1);

    size--;
    PUT("\x85.");
    expect_refusal("nested deeper");
}
END_TEST

START_TEST(a_pickle_that_doubles_at_each_level_is_refused)
{
    PUT("\x80\2N");
    for (int level = 0; level < 60; level++)
        PUT("2\x86");
    PUT(".");
    expect_refusal("more objects than the limit");
}
END_TEST

START_TEST(a_pickle_that_copies_one_string_of_bytes_many_times_is_refused)
{
    PUT("\x80\3cbuiltins\nbytearray\nq\0B");
    put_number(MEBIBYTE, 4);
    put_many(0, MEBIBYTE);
    PUT("\x85q\1](");
    for (int copy = 0; copy < 1000; copy++)
        PUT("h\0h\1R");
    PUT("e.");
    expect_refusal("loaded, it expands");
}
END_TEST

START_TEST(a_lack_of_heap_is_no_refusal_of_the_file)
{
    PUT("\x80\2](](K\1");
    put_many('2', 999);
    PUT("e");
    put_many('2', 999);
    PUT("e.");
    ck_assert_ptr_null(table_audit(file, size, 2 * (uint64_t)MEBIBYTE).table);
    ck_assert(!parse()->refusal);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("format");
    TCase *tests = tcase_create("format");

    tcase_add_checked_fixture(tests, reset, reset);
    tcase_add_test(tests, an_npy_needs_only_its_header_and_has_a_small_table);
    tcase_add_test(tests, every_cut_of_an_npy_is_refused);
    tcase_add_loop_test(tests, a_bad_npy_header_is_refused_with_its_cause, 0,
                        sizeof bad_headers / sizeof *bad_headers);
    tcase_add_loop_test(tests, other_writers_headers_are_read, 0,
                        sizeof spellings / sizeof *spellings);
    tcase_add_test(tests, a_stored_npz_member_is_not_fetched);
    tcase_add_test(tests, safetensors_that_begin_like_a_pickle_need_only_their_header);
    tcase_add_test(tests, raw_bytes_that_begin_like_a_pickle_are_refused_cheaply);
    tcase_add_test(tests, raw_bytes_are_not_taken_for_a_pickle_with_no_header);
    tcase_add_test(tests, positions_in_a_stacked_list_have_no_entries);
    tcase_add_test(tests, a_stacked_list_is_aligned_and_the_tree_says_where_the_pickle_ends);
    tcase_add_loop_test(tests, a_bad_pickle_is_refused_with_its_cause, 0,
                        sizeof bad_pickles / sizeof *bad_pickles);
    tcase_add_test(tests, nesting_is_read_up_to_the_limit);
    tcase_add_test(tests, a_pickle_that_doubles_at_each_level_is_refused);
    tcase_add_test(tests, a_pickle_that_copies_one_string_of_bytes_many_times_is_refused);
    tcase_add_test(tests, a_lack_of_heap_is_no_refusal_of_the_file);
    suite_add_tcase(suite, tests);
    return suite;
}
