#include "daemon/cache/io/buffer_budget.h"

enum { BUDGET_BYTES = 512 << 20 };

void buffer_budget_init(struct buffer_budget *budget, struct inbox *inbox)
{
    *budget = (struct buffer_budget){.inbox = inbox};
    list_init(&budget->waiting);
}

static void grant_waiting(struct buffer_budget *budget)
{
    list_for_each (claim, &budget->waiting, struct buffer_claim, task.link) {
        if (budget->used && budget->used + claim->bytes > BUDGET_BYTES)
            return;
        budget->used += claim->bytes;
        list_remove(&claim->task.link);
        inbox_post(budget->inbox, &claim->task);
    }
}

void buffer_budget_claim(struct buffer_budget *budget, struct buffer_claim *claim, uint64_t bytes)
{
    claim->bytes = bytes;
    list_append(&budget->waiting, &claim->task.link);
    grant_waiting(budget);
}

void buffer_budget_release(struct buffer_budget *budget, struct buffer_claim *claim)
{
    budget->used -= claim->bytes;
    claim->bytes = 0;
    grant_waiting(budget);
}
