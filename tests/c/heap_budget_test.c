#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>

#include "daemon/base/heap_budget.h"
#include "tests/c/suite.h"

#define MIB (UINT64_C(1) << 20)

enum { WAITING = 1 };

static struct event_base *loop;
static struct inbox *inbox;
static struct heap_budget budget;
static struct heap_claim spare;

static bool release_spare(struct heap_budget *unused)
{
    bool had_one = spare.bytes;

    heap_claim_release(&spare);
    return had_one;
}

static void set_up(void)
{
    struct error error;

    loop = event_base_new();
    ck_assert_int_eq(inbox_new(loop, &inbox, &error), 0);
    heap_budget_init(&budget, inbox, release_spare);
    heap_budget_set_limit(&budget, 80 * MIB);
}

static void tear_down(void)
{
    ck_assert(!budget.used && !budget.working && !budget.requested);
    ck_assert(!budget.kept && !budget.passing);
    inbox_free(inbox);
    event_base_free(loop);
}

static void ignore(struct task *task)
{
}

/* Returns the claim's status, which is WAITING until it is answered. */
static int request(struct heap_claim *claim, uint64_t least, uint64_t wanted)
{
    *claim = (struct heap_claim){.waiter = {.task.done = ignore, .status = WAITING}};
    heap_claim_request(&budget, claim, least, wanted);
    inbox_drain(inbox);
    return claim->waiter.status;
}

static void release(struct heap_claim *claim)
{
    heap_claim_release(claim);
    inbox_drain(inbox);
}

START_TEST(large_claims_go_in_order_and_small_ones_pass)
{
    struct heap_claim first, second, third, small;

    ck_assert_int_eq(request(&first, 50 * MIB, 0), 0);
    ck_assert_int_eq(request(&second, 50 * MIB, 0), WAITING);
    ck_assert_int_eq(request(&third, 10 * MIB, 0), WAITING);
    ck_assert_int_eq(request(&small, MIB, 0), 0);
    release(&first);
    ck_assert(second.waiter.status == 0 && third.waiter.status == 0);
    release(&second);
    release(&third);
    release(&small);
}
END_TEST

START_TEST(a_claim_never_passes_the_largest)
{
    struct heap_claim claim;

    ck_assert_int_eq(request(&claim, 71 * MIB, 0), -ENOMEM);
    ck_assert_int_eq(request(&claim, MIB, 500 * MIB), 0);
    ck_assert_uint_eq(claim.bytes, 70 * MIB);
    ck_assert(!heap_claim_grow(&claim, 71 * MIB));
    release(&claim);
}
END_TEST

START_TEST(a_lower_limit_refuses_a_waiting_claim)
{
    struct heap_claim first, second;

    request(&first, 50 * MIB, 0);
    request(&second, 50 * MIB, 0);
    ck_assert(!heap_budget_try_limit(&budget, 40 * MIB));
    heap_budget_set_limit(&budget, 40 * MIB);
    ck_assert_int_eq(second.waiter.status, -ENOMEM);
    release(&first);
}
END_TEST

START_TEST(a_spare_result_is_reclaimed)
{
    struct heap_claim claim;

    request(&claim, 60 * MIB, 0);
    heap_claim_keep(&claim, 50 * MIB, &spare);
    release(&claim);
    ck_assert_uint_eq(budget.used, 50 * MIB);
    ck_assert_int_eq(request(&claim, 60 * MIB, 0), 0);
    release(&claim);
}
END_TEST

START_TEST(a_claim_that_only_kept_ones_block_is_refused_in_time)
{
    struct heap_claim claim, kept;

    request(&claim, 60 * MIB, 0);
    heap_claim_keep(&claim, 60 * MIB, &kept);
    release(&claim);
    request(&claim, 60 * MIB, 0);
    heap_budget_set_limit(&budget, 80 * MIB);
    ck_assert_int_eq(claim.waiter.status, WAITING);
    budget.stuck_since -= 60;
    heap_budget_set_limit(&budget, 80 * MIB);
    ck_assert_int_eq(claim.waiter.status, -ENOMEM);
    release(&kept);
}
END_TEST

START_TEST(small_claims_that_keep_passing_do_not_delay_that_refusal)
{
    struct heap_claim claim, kept, small[2];

    request(&claim, 60 * MIB, 0);
    heap_claim_keep(&claim, 60 * MIB, &kept);
    release(&claim);
    request(&claim, 60 * MIB, 0);
    ck_assert_int_eq(request(&small[0], MIB, 0), 0);
    heap_budget_set_limit(&budget, 80 * MIB);
    budget.stuck_since -= 60;
    ck_assert_int_eq(request(&small[1], MIB, 0), 0);
    release(&small[0]);
    heap_budget_set_limit(&budget, 80 * MIB);
    ck_assert_int_eq(claim.waiter.status, -ENOMEM);
    release(&small[1]);
    release(&kept);
}
END_TEST

START_TEST(random_claims_stay_within_the_limit_and_all_end)
{
    struct heap_claim claims[16] = {0};
    unsigned seed = 12;

    for (int step = 0; step < 20000; step++) {
        struct heap_claim *claim = &claims[rand_r(&seed) % 16];
        uint64_t bytes = (uint64_t)(rand_r(&seed) % 90) * MIB >> rand_r(&seed) % 6;
        uint64_t sum = 0;

        if (claim->waiter.status == WAITING)
            continue;
        if (!claim->is_working)
            request(claim, bytes / 2, bytes);
        else if (step % 2 || !heap_claim_grow(claim, bytes))
            release(claim);
        for (int i = 0; i < 16; i++)
            sum += claims[i].bytes;
        ck_assert(sum == budget.used && sum <= 80 * MIB);
        ck_assert(budget.working || !heap_budget_has_waiters(&budget));
    }
    for (int i = 0; budget.working; i = (i + 1) % 16)
        if (claims[i].is_working)
            release(&claims[i]);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("heap_budget");
    TCase *tests = tcase_create("heap_budget");

    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, large_claims_go_in_order_and_small_ones_pass);
    tcase_add_test(tests, a_claim_never_passes_the_largest);
    tcase_add_test(tests, a_lower_limit_refuses_a_waiting_claim);
    tcase_add_test(tests, a_spare_result_is_reclaimed);
    tcase_add_test(tests, a_claim_that_only_kept_ones_block_is_refused_in_time);
    tcase_add_test(tests, small_claims_that_keep_passing_do_not_delay_that_refusal);
    tcase_add_test(tests, random_claims_stay_within_the_limit_and_all_end);
    suite_add_tcase(suite, tests);
    return suite;
}
