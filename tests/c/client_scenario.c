/* The public API, against the daemon and the files of tests/system/client/test_client_library.py.
 */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include <featurecache.h>

#include "tests/c/suite.h"

enum {
    ROWS = 2000,
    COLUMNS = 300,
};

static struct fc_error error;

static float grid(int64_t row, int64_t column)
{
    return (float)((row * COLUMNS + column) % 2048);
}

static struct fc_file *opened(const char *path)
{
    struct fc_file *file;

    ck_assert_msg(fc_open(path, FC_WHOLE, &file, &error) == 0, "%s", error.text);
    return file;
}

START_TEST(a_slice_has_the_rows_asked_for)
{
    struct fc_file *file = opened("c.npy");
    struct fc_slice slice;
    float last;

    ck_assert_str_eq(fc_format(file), "npy");
    ck_assert_int_eq(fc_slice(file, NULL, 100, 115, &slice, &error), 0);
    ck_assert_str_eq(slice.array.dtype, "<f4");
    ck_assert_int_eq(slice.array.shape[0], 15);
    ck_assert_int_eq(slice.copy == NULL, fc_bytes(file) != NULL);
    ck_assert_float_eq(((const float *)slice.data)[14 * COLUMNS + 7], grid(114, 7));
    fc_slice_release(&slice);

    ck_assert_int_eq(fc_read(file, fc_size(file) - 4, 4, &last, &error), 0);
    ck_assert_float_eq(last, grid(ROWS - 1, COLUMNS - 1));
    ck_assert_int_eq(fc_read(file, fc_size(file) - 3, 4, &last, NULL), -ERANGE);
    ck_assert_int_eq(fc_slice(file, NULL, 0, ROWS + 1, &slice, &error), -ERANGE);
    ck_assert_ptr_nonnull(strstr(error.text, "c.npy"));
    fc_close(file);
}
END_TEST

START_TEST(keys_name_arrays)
{
    struct fc_file *file = opened("z.npz");
    struct fc_array array;
    struct fc_slice slice;
    char **keys;

    ck_assert_int_eq(fc_keys(file, &keys, &error), 0);
    ck_assert_str_eq(keys[0], "x");
    ck_assert_str_eq(keys[1], "n");
    ck_assert_ptr_null(keys[2]);
    free((void *)keys);
    ck_assert_int_eq(fc_describe(file, "x", &array, &error), 0);
    ck_assert_int_eq(array.shape[0], 5);
    ck_assert_int_eq(fc_describe(file, NULL, &array, &error), -ENOKEY);
    ck_assert_int_eq(fc_slice(file, "n", 0, 1, &slice, &error), 0);
    ck_assert_int_eq(*(const int32_t *)slice.data, 7);
    fc_slice_release(&slice);
    fc_close(file);
}
END_TEST

START_TEST(a_gather_converts_and_pads)
{
    static float out[2][4][COLUMNS];
    struct fc_window windows[] = {{opened("f.npy"), -1}, {opened("c.npy"), ROWS - 3}};
    bool mask[2][4];
    struct fc_batch batch = {.length = 4,
                             .dtype = "<f4",
                             .pad_value = &(float){-1},
                             .out = out,
                             .out_size = sizeof out,
                             .mask = *mask};

    ck_assert_int_eq(fc_gather(windows, 2, &batch, &error), 0);
    for (int i = 0; i < 2 * 4; i++) {
        int64_t row = windows[i / 4].start + i % 4;
        bool real = row >= 0 && row < ROWS;

        ck_assert_int_eq(mask[i / 4][i % 4], real);
        for (int column = 0; column < COLUMNS; column++)
            ck_assert_float_eq(out[i / 4][i % 4][column], real ? grid(row, column) : -1);
    }
    batch.out_size--;
    ck_assert_int_eq(fc_gather(windows, 2, &batch, &error), -EINVAL);
    batch.dtype = NULL;
    ck_assert_int_eq(fc_gather(windows, 2, &batch, &error), -EBADMSG);
    fc_close(windows[0].file);
    fc_close(windows[1].file);
}
END_TEST

static void note_outcome(void *outcomes, size_t index, struct fc_file *file,
                         const struct fc_error *failure)
{
    ((int *)outcomes)[index] = file ? 1 : failure->code;
    fc_close(file);
}

START_TEST(each_of_many_files_has_its_own_outcome)
{
    const char *paths[] = {"c.npy", "missing", "", "sub", "z.npz"};
    const int expected[] = {1, -ENOENT, -ENOENT, -EISDIR, 1};
    int outcomes[5] = {0};

    ck_assert_int_eq(fc_open_many(paths, 5, 0, note_outcome, outcomes, &error), 0);
    ck_assert_mem_eq(outcomes, expected, sizeof expected);
}
END_TEST

START_TEST(a_listing_is_sorted)
{
    struct fc_entry *entries;
    size_t count;

    ck_assert_int_eq(fc_list(".", 0, &entries, &count, &error), 0);
    ck_assert_uint_eq(count, 4);
    ck_assert_str_eq(entries[2].name, "sub");
    ck_assert_int_eq(entries[2].kind, FC_DIRECTORY);
    free(entries);
}
END_TEST

START_TEST(control_takes_json)
{
    struct fc_connection *connection;
    char *reply;

    ck_assert_int_eq(fc_connect(0, &connection, &error), 0);
    ck_assert_int_eq(fc_control(connection, "{\"verb\": \"status\"}", &reply, &error), 0);
    ck_assert_ptr_nonnull(strstr(reply, "\"capacity\""));
    free(reply);
    fc_disconnect(connection);
}
END_TEST

struct readers {
    _Atomic bool done;
    _Atomic unsigned reads;
    _Atomic unsigned wrong;
};

static void *keep_reading(void *context)
{
    struct readers *readers = context;

    for (int64_t row = 0; !readers->done; row = (row + 7) % ROWS) {
        struct fc_slice slice = {0};
        struct fc_error failure;
        struct fc_file *file;

        int status = fc_open("c.npy", row % 2 ? FC_WHOLE : 0, &file, &failure);
        if (status == 0)
            status = fc_slice(file, NULL, row, row + 1, &slice, &failure);
        if (status < 0)
            fprintf(stderr, "%s\n", failure.text);
        readers->wrong += !slice.data || *(const float *)slice.data != grid(row, 0);
        readers->reads++;
        fc_slice_release(&slice);
        fc_close(file);
    }
    return NULL;
}

START_TEST(threads_read_right_through_evictions)
{
    struct readers readers = {0};
    struct fc_connection *connection;
    pthread_t threads[3];

    ck_assert_int_eq(fc_connect(0, &connection, &error), 0);
    for (int i = 0; i < 3; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, keep_reading, &readers), 0);
    for (int round = 0; round < 20; round++) {
        char *reply;

        for (unsigned before = readers.reads; readers.reads < before + 10;)
            sched_yield();
        ck_assert_int_eq(
            fc_control(connection, "{\"verb\": \"evict\", \"all\": true}", &reply, &error), 0);
        free(reply);
    }
    readers.done = true;
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    ck_assert_uint_eq(readers.wrong, 0);
    fc_disconnect(connection);
}
END_TEST

static bool on_the_third_ask(void *asks)
{
    return ++*(int *)asks == 3;
}

START_TEST(a_wait_can_be_refused_or_interrupted)
{
    struct fc_file *file;
    int asks = 0;

    ck_assert_int_eq(fc_set_socket("sub/no.sock", &error), 0);
    fc_set_interrupt(on_the_third_ask, &asks);
    ck_assert_int_eq(fc_open("c.npy", FC_NO_WAIT, &file, &error), -EHOSTDOWN);
    ck_assert_int_eq(asks, 0);
    ck_assert_int_eq(fc_open("c.npy", 0, &file, &error), -EINTR);
    ck_assert_ptr_null(file);
    fc_set_interrupt(NULL, NULL);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("client");
    TCase *cases = tcase_create("api");

    tcase_set_timeout(cases, 60);
    tcase_add_test(cases, a_slice_has_the_rows_asked_for);
    tcase_add_test(cases, keys_name_arrays);
    tcase_add_test(cases, a_gather_converts_and_pads);
    tcase_add_test(cases, each_of_many_files_has_its_own_outcome);
    tcase_add_test(cases, a_listing_is_sorted);
    tcase_add_test(cases, control_takes_json);
    tcase_add_test(cases, threads_read_right_through_evictions);
    tcase_add_test(cases, a_wait_can_be_refused_or_interrupted);
    suite_add_tcase(suite, cases);
    return suite;
}
