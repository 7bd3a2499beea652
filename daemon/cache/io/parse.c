#include "daemon/cache/io/parse.h"

#include <errno.h>

#include "daemon/base/pool.h"

static bool may_use(const struct format_input *input, uint64_t bytes)
{
    struct parse *parse = container_of(input, struct parse, input);

    parse->heap_needed = MAX(parse->heap_needed, bytes);
    if (heap_claim_grow(&parse->claim, parse->input_heap + bytes))
        return true;
    parse->status = -ENOBUFS;
    return false;
}

static void run(struct task *task)
{
    struct parse *parse = container_of(task, struct parse, task);
    int status = format_parse(&parse->input, &parse->result);

    if (!parse->status)
        parse->status = status;
}

static void on_run(struct task *task)
{
    struct parse *parse = container_of(task, struct parse, task);

    if (parse->status == -ENOBUFS && parse->retries)
        heap_claim_request(&parse->io->heap, &parse->claim, parse->heap_needed,
                           2 * parse->heap_needed);
    else
        parse->done(parse);
}

void parse_start(struct io *io, struct parse *parse)
{
    parse->io = io;
    parse->input.may_use = may_use;
    parse->status = 0;
    parse->result = (struct format_result){0};
    parse->task = (struct task){.run = run, .done = on_run};
    pool_submit(io->parsers, &parse->task, parse->priority);
}

static void on_claimed(struct task *task)
{
    struct parse *parse = container_of(task, struct parse, claim.waiter.task);

    parse->status = parse->claim.waiter.status;
    if (parse->status < 0)
        parse->done(parse);
    else
        parse_start(parse->io, parse);
}

void parse_whole(struct io *io, struct parse *parse, const void *bytes, uint64_t size)
{
    parse->io = io;
    parse->retries = true;
    parse->whole = (struct format_range){0, size};
    parse->input = (struct format_input){
        .bytes = bytes, .size = size, .present = &parse->whole, .present_count = size > 0};
    parse->claim.waiter.task.done = on_claimed;
    heap_claim_request(&io->heap, &parse->claim, parse->heap_needed, 0);
}

bool parse_may_fit(const struct io *io, const struct file *file)
{
    return !file->heap_to_parse ||
           file_size(file) + file->heap_to_parse <= heap_budget_largest_claim(&io->heap);
}
