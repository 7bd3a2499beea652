/* Work on many files is done in slices, and stays right when other changes come between them. */
#include "daemon/cache/jobs/evict.h"
#include "daemon/cache/jobs/refresh.h"
#include "tests/c/cache_rig.h"

enum {
    FILE_COUNT = 8 * SLICE_ITEMS,
    MAX_CALLS_PER_TURN = 3 * SLICE_ITEMS,
    MAX_TURNS = 100000,
};

/* Every loop over files calls one of these functions for each. The linker sends the calls here. */
static int calls;

void __real_file_add_pins(struct file *file, int pins);
void __wrap_file_add_pins(struct file *file, int pins);
struct file *__real_file_ref(struct file *file);
struct file *__wrap_file_ref(struct file *file);
struct target *__real_selection_match_file(const struct selection *selection,
                                           const struct file *file);
struct target *__wrap_selection_match_file(const struct selection *selection,
                                           const struct file *file);

void __wrap_file_add_pins(struct file *file, int pins)
{
    calls++;
    __real_file_add_pins(file, pins);
}

struct file *__wrap_file_ref(struct file *file)
{
    calls++;
    return __real_file_ref(file);
}

struct target *__wrap_selection_match_file(const struct selection *selection,
                                           const struct file *file)
{
    calls++;
    return __real_selection_match_file(selection, file);
}

static struct selection selection;
static struct failures failures;
static bool is_done;

static int64_t pinned_files(void)
{
    return rig.cache->catalog.totals.pinned_files;
}

/* The count includes the calls that the test made since the last turn. */
static void turn(void)
{
    static int turns;

    ck_assert_int_lt(turns++, MAX_TURNS);
    rig_turn();
    ck_assert_int_le(calls, MAX_CALLS_PER_TURN);
    calls = 0;
}

static struct scripted_file *warm_all(struct warm_options options)
{
    struct scripted_file *files = rig_files("/a", FILE_COUNT, 1);

    rig_warm("/a", options);
    calls = 0;
    return files;
}

static void select_path(const char *path)
{
    struct string_list targets = {0};
    struct error error;

    string_list_add(&targets, path);
    ck_assert_int_eq(selection_init(&selection, rig.client->principal, &targets, NULL, &error), 0);
    string_list_clear(&targets);
}

static void turn_until_done(void)
{
    while (!is_done)
        turn();
    ck_assert_uint_eq(failures.count, 0);
    selection_clear(&selection);
}

static void on_unpinned(struct unpin *unpin)
{
    is_done = true;
}

static void on_evicted(struct evict *evict)
{
    is_done = true;
}

static void on_refreshed(struct refresh *refresh)
{
    is_done = true;
}

START_TEST(a_pin_takes_and_releases_its_files_in_slices)
{
    warm_all((struct warm_options){0});

    const struct job *job = rig_start_warm("/a", (struct warm_options){.pin = true});
    while (job_is_running(job))
        turn();
    ck_assert_int_eq(pinned_files(), FILE_COUNT);
    pins_end_all(&rig.cache->pins);
    while (pinned_files())
        turn();
}
END_TEST

START_TEST(a_refused_pin_is_undone_in_slices)
{
    rig_files("/a", FILE_COUNT, MIB);

    const struct job *job = rig_start_warm("/a", (struct warm_options){.pin = true});
    while (job_is_running(job))
        turn();
    ck_assert_ptr_nonnull(job->refusal);
    ck_assert_int_eq(rig.cache->catalog.totals.files, 0);
}
END_TEST

START_TEST(unpin_works_in_slices)
{
    struct unpin unpin = {.selection = &selection, .done = on_unpinned};

    warm_all((struct warm_options){.pin = true});
    select_path("/a/7");
    unpin_start(&rig.cache->pins, &unpin);
    turn_until_done();
    ck_assert_int_eq(pinned_files(), FILE_COUNT - 1);
}
END_TEST

START_TEST(refresh_works_in_slices_and_the_renewed_pin_never_lets_a_file_go)
{
    struct refresh refresh = {.selection = &selection, .failures = &failures, .done = on_refreshed};
    struct scripted_file *last = warm_all((struct warm_options){.pin = true}) + FILE_COUNT - 1;

    scripted_file_write(last);
    select_path(last->path);
    refresh_start(&rig.cache->jobs, &refresh);
    turn_until_done();
    ck_assert_uint_eq(refresh.changed, 1);
    while (jobs_any_running(&rig.cache->jobs)) {
        turn();
        ck_assert_int_ge(pinned_files(), FILE_COUNT - 1);
    }
    ck_assert_int_eq(rig.cache->catalog.totals.pinned_resident_files, FILE_COUNT);
}
END_TEST

START_TEST(evict_waits_for_a_pin_that_is_ending)
{
    struct evict evict = {.selection = &selection, .failures = &failures, .done = on_evicted};

    warm_all((struct warm_options){.pin = true});
    rig_warm("/a", (struct warm_options){.pin = true, .holder = rig.client});
    calls = 0;
    select_path("/a");
    pins_end_all(&rig.cache->pins);
    evict_start(&rig.cache->jobs, &evict);
    while (rig.cache->catalog.totals.files)
        turn();
    while (!is_done)
        rig_wait(0.1);
    turn_until_done();
    ck_assert_uint_eq(evict.evicted_files, FILE_COUNT);
}
END_TEST

START_TEST(a_pin_that_ends_while_it_takes_its_files_keeps_none)
{
    warm_all((struct warm_options){0});
    rig_start_warm("/a", (struct warm_options){.pin = true});
    while (!pinned_files())
        turn();
    ck_assert_int_lt(pinned_files(), FILE_COUNT);
    pins_end_all(&rig.cache->pins);
    rig_settle();
    ck_assert_int_eq(pinned_files(), 0);
}
END_TEST

START_TEST(of_two_pins_that_do_not_fit_together_exactly_one_is_refused)
{
    rig_files("/a", FILE_COUNT / 2, 10 * KIB);
    rig_files("/b", FILE_COUNT / 2, 10 * KIB);

    const struct job *a = rig_start_warm("/a", (struct warm_options){.pin = true});
    const struct job *b = rig_start_warm("/b", (struct warm_options){.pin = true});
    rig_settle();
    ck_assert_int_eq(!a->refusal + !b->refusal, 1);
    ck_assert_int_eq(rig.cache->catalog.totals.pinned_resident_files, FILE_COUNT / 2);
}
END_TEST

START_TEST(a_reload_keeps_the_files_of_a_configured_pin_pinned)
{
    warm_all((struct warm_options){0});
    string_list_add(&rig.settings.pins, "/a");
    for (int reloads = 0; reloads < 2; reloads++) {
        cache_reconfigure(rig.cache);
        while (jobs_any_running(&rig.cache->jobs)) {
            turn();
            ck_assert_int_ge(pinned_files(), (int64_t)reloads * FILE_COUNT);
        }
        ck_assert_int_eq(pinned_files(), FILE_COUNT);
    }
    string_list_clear(&rig.settings.pins);
    cache_reconfigure(rig.cache);
    while (pinned_files())
        turn();
}
END_TEST

Suite *test_suite(void)
{
    const TTest *const tests[] = {
        a_pin_takes_and_releases_its_files_in_slices,
        a_refused_pin_is_undone_in_slices,
        unpin_works_in_slices,
        refresh_works_in_slices_and_the_renewed_pin_never_lets_a_file_go,
        evict_waits_for_a_pin_that_is_ending,
        a_pin_that_ends_while_it_takes_its_files_keeps_none,
        of_two_pins_that_do_not_fit_together_exactly_one_is_refused,
        a_reload_keeps_the_files_of_a_configured_pin_pinned,
    };

    return rig_suite("slicing", tests, COUNT(tests));
}
