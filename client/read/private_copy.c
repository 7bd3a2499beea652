#include "client/read/private_copy.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/read/fetch.h"
#include "proto/fd.h"
#include "proto/label.h"

enum { PIECE_SIZE = 16 << 20 };

static int write_all(int fd, const char *bytes, size_t size, struct call *call)
{
    while (size) {
        ssize_t count = write(fd, bytes, size);

        if (count < 0)
            return error_from_errno(&call->error, "cannot copy it into a memfd");
        bytes += count;
        size -= (size_t)count;
    }
    return 0;
}

static int write_fetched(int fd, struct file *file, struct call *call)
{
    uint64_t size = file->version->size;
    char *piece = malloc(MIN(size, PIECE_SIZE) + 1);
    int status = 0;

    if (!piece)
        return call_out_of_memory(call);
    for (uint64_t at = 0; at < size && status == 0; at += PIECE_SIZE) {
        uint64_t length = MIN(size - at, PIECE_SIZE);

        status = fetch_bytes(file, at, length, piece, call);
        if (status == 0)
            status = write_all(fd, piece, length, call);
    }
    free(piece);
    return status;
}

/* The seals stop writes through /proc/self/fd too. A memfd's first fd is always open for writing.
 */
static int seal_and_reopen(int fd, struct call *call)
{
    if (fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return error_from_errno(&call->error, "cannot seal its copy");

    int reader = fd_reopen(fd);
    if (reader < 0 && errno == ENOENT)
        return error_set(&call->error, -ENOTSUP, "a descriptor needs /proc, which is not mounted");
    return reader < 0 ? error_from_errno(&call->error, "cannot open its copy") : reader;
}

int private_copy_open(struct file *file, const struct file_attributes *attributes,
                      struct call *call)
{
    struct label label = {.version = *file->version, .attributes = *attributes};
    int fd = memfd_create(label_format(&label).text, MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0)
        return error_from_errno(&call->error, "cannot make a memfd");

    int result = file->bytes ? write_all(fd, file->bytes, file->version->size, call)
                             : write_fetched(fd, file, call);
    if (result == 0)
        result = seal_and_reopen(fd, call);
    close(fd);
    return result;
}
