#include "daemon/source/nfs/context.h"

#include <stdlib.h>

#include "daemon/common/alloc.h"

int nfs_context_start(struct nfs_context *context, struct inbox *inbox, unsigned connections,
                      unsigned read_threads, struct error *error)
{
    context->inbox = inbox;
    context->connections = connections ? connections : 1;
    context->thread_count = 1 + read_threads;
    context->threads = alloc_zeroed(context->thread_count, sizeof *context->threads);
    for (size_t i = 0; i < context->thread_count; i++)
        if (loop_thread_init(&context->threads[i], error) < 0 ||
            loop_thread_start(&context->threads[i], "fc-nfs", error) < 0)
            return error->code;
    return 0;
}

void nfs_context_stop(struct nfs_context *context)
{
    for (size_t i = 0; i < context->thread_count; i++)
        loop_thread_stop(&context->threads[i]);
}

void nfs_context_clear(struct nfs_context *context)
{
    for (size_t i = 0; i < context->thread_count; i++)
        loop_thread_clear(&context->threads[i]);
    free(context->threads);
}
