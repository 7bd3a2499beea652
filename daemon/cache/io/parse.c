#include "daemon/cache/io/parse.h"

#include "daemon/base/pool.h"

enum { MIN_MEMORY_LIMIT = 64 << 20 };

uint64_t parse_memory_limit(const struct cache *cache)
{
    return MAX(cache->available / PARSE_THREADS, MIN_MEMORY_LIMIT);
}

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

void parse_start(struct cache *cache, struct parse *parse)
{
    parse->input.max_table_size = parse_memory_limit(cache);
    parse->result = (struct format_result){0};
    parse->task = (struct task){.run = run, .done = on_run};
    pool_submit(cache->parsers, &parse->task, parse->priority);
}

void parse_whole(struct cache *cache, struct parse *parse, const void *bytes, uint64_t size)
{
    parse->whole = (struct format_range){0, size};
    parse->input = (struct format_input){
        .bytes = bytes, .size = size, .present = &parse->whole, .present_count = size > 0};
    parse_start(cache, parse);
}
