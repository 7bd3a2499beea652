#include "daemon/source/nfs/context.h"

int nfs_context_start(struct nfs_context *context, struct inbox *inbox, unsigned connections,
                      struct error *error)
{
    context->inbox = inbox;
    context->connections = connections ? connections : 1;
    for (size_t i = 0; i < NFS_THREADS; i++)
        if (loop_thread_init(&context->threads[i], error) < 0 ||
            loop_thread_start(&context->threads[i], "fc-nfs", error) < 0)
            return error->code;
    return 0;
}

void nfs_context_stop(struct nfs_context *context)
{
    for (size_t i = 0; i < NFS_THREADS; i++)
        loop_thread_stop(&context->threads[i]);
}

void nfs_context_clear(struct nfs_context *context)
{
    for (size_t i = 0; i < NFS_THREADS; i++)
        loop_thread_clear(&context->threads[i]);
}
