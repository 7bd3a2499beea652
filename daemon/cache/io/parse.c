#include "daemon/cache/io/parse.h"

#include "daemon/base/pool.h"

static void run(struct task *task)
{
    struct parse *parse = container_of(task, struct parse, task);

    parse->status = format_parse(&parse->input, &parse->result);
}

static void on_run(struct task *task)
{
    struct parse *parse = container_of(task, struct parse, task);

    parse->done(parse);
}

void parse_start(struct io *io, struct parse *parse)
{
    parse->input.max_table_size = io->parse_limit;
    parse->result = (struct format_result){0};
    parse->task = (struct task){.run = run, .done = on_run};
    pool_submit(io->parsers, &parse->task, parse->priority);
}

void parse_whole(struct io *io, struct parse *parse, const void *bytes, uint64_t size)
{
    parse->whole = (struct format_range){0, size};
    parse->input = (struct format_input){
        .bytes = bytes, .size = size, .present = &parse->whole, .present_count = size > 0};
    parse_start(io, parse);
}
