#include "client/read/fetch.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "client/connection/request.h"

enum {
    MAX_GAP = 1024,      /* a gap up to this size is cheaper to read than to split the range at */
    MAX_RANGE = 4 << 20, /* a daemon can always hold this much, however short of memory it is */
    MAX_PATH_BYTES = WIRE_MAX_REQUEST / 2,
};

static int append(struct fetch *fetch, struct fetch_range range, struct call *call)
{
    if (fetch->count == fetch->capacity) {
        size_t capacity = 2 * fetch->capacity + 16;
        struct fetch_range *grown = reallocarray(fetch->ranges, capacity, sizeof *grown);

        if (!grown)
            return call_out_of_memory(call);
        fetch->ranges = grown;
        fetch->capacity = capacity;
    }
    fetch->ranges[fetch->count++] = range;
    return 0;
}

int fetch_add(struct fetch *fetch, struct file *file, uint64_t offset, uint64_t length,
              struct call *call)
{
    fetch->size += length;
    while (length) {
        struct fetch_range *last = fetch->count ? &fetch->ranges[fetch->count - 1] : NULL;
        uint64_t part = length < MAX_RANGE ? length : MAX_RANGE;

        if (last && last->file == file && last->offset + last->length == offset &&
            last->length + part <= MAX_RANGE)
            last->length += part;
        else if (append(fetch, (struct fetch_range){file, offset, part}, call) < 0)
            return -ENOMEM;
        offset += part;
        length -= part;
    }
    return 0;
}

/*
 * Sorts the dimensions by rising stride, without those of length 1 or stride 0. Returns their
 * count.
 */
static uint32_t order_by_stride(struct view *view, struct table_dimension **order)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < view->ndim; i++) {
        struct table_dimension *dimension = &view->dimensions[i];

        if (dimension->length == 1 || dimension->stride == 0)
            continue;

        uint32_t at = count++;
        for (; at > 0 && order[at - 1]->stride > dimension->stride; at--)
            order[at] = order[at - 1];
        order[at] = dimension;
    }
    return count;
}

int fetch_add_view(struct fetch *fetch, struct file *file, struct view *view, struct call *call)
{
    struct table_dimension *order[TABLE_MAX_DIMENSIONS];
    int64_t position[TABLE_MAX_DIMENSIONS] = {0};
    uint64_t offset = view->offset;

    view->offset = fetch->size;
    if (view_is_empty(view))
        return 0;

    /* Merge the inner dimensions into one span, up to the first dimension that has a large gap. */
    uint32_t count = order_by_stride(view, order);
    uint32_t outer = 0;
    int64_t span = view->item_size;
    for (; outer < count && order[outer]->stride - span <= MAX_GAP; outer++)
        span += (order[outer]->length - 1) * order[outer]->stride;

    /* Add one span for each combination of indexes in the outer dimensions. */
    for (;;) {
        uint32_t axis = outer;

        if (fetch_add(fetch, file, offset, (uint64_t)span, call) < 0)
            return -ENOMEM;
        for (; axis < count && ++position[axis] == order[axis]->length; axis++) {
            offset -= (uint64_t)((order[axis]->length - 1) * order[axis]->stride);
            position[axis] = 0;
        }
        if (axis == count)
            break;
        offset += (uint64_t)order[axis]->stride;
    }
    for (; outer < count; outer++) {
        order[outer]->stride = span;
        span *= order[outer]->length;
    }
    return 0;
}

/* As many ranges as go in one request. */
struct round {
    const struct fetch_range *ranges;
    size_t count;
    size_t path_bytes;
    uint64_t bytes;
};

static bool starts_a_file(const struct round *round, size_t i)
{
    return i == 0 || round->ranges[i].file != round->ranges[i - 1].file;
}

static struct round round_of(const struct fetch_range *ranges, size_t available, uint64_t max_bytes)
{
    struct round round = {.ranges = ranges};

    for (; round.count < available && round.count < WIRE_MAX_RANGES; round.count++) {
        const struct fetch_range *range = &ranges[round.count];

        if (round.bytes + range->length > max_bytes || round.path_bytes > MAX_PATH_BYTES)
            break;
        round.bytes += range->length;
        if (starts_a_file(&round, round.count))
            round.path_bytes += strlen(range->file->name->key) + 1;
    }
    return round;
}

static void encode(const struct round *round, struct wire_read *head)
{
    struct wire_range *ranges = (struct wire_range *)(head + 1);
    char *paths = (char *)(ranges + round->count);
    char *end = paths;
    uint64_t path = 0;

    *head = (struct wire_read){.count = (uint32_t)round->count,
                               .flags = round->ranges[0].file->no_fill ? WIRE_READ_NO_FILL : 0};
    for (size_t i = 0; i < round->count; i++) {
        const struct fetch_range *range = &round->ranges[i];

        if (starts_a_file(round, i)) {
            path = (uint64_t)(end - paths);
            end = stpcpy(end, range->file->name->key) + 1;
        }
        ranges[i] = (struct wire_range){*range->file->version, range->offset, range->length, path};
    }
}

static const char *cause_of(int status)
{
    if (status == -EHOSTDOWN)
        return "its source does not answer";
    return status == -ESTALE ? "the file changed while it was being read" : strerror(-status);
}

/*
 * Returns the first failure of a file. If the only failures are sources that do not answer, it
 * returns -EHOSTDOWN, and the caller should retry.
 */
static int check_statuses(const struct round *round, const int32_t *statuses, struct call *call)
{
    int status = 0;

    for (size_t i = 0; i < round->count; i++) {
        struct file *file = round->ranges[i].file;

        if (statuses[i] >= 0)
            continue;
        if (statuses[i] != -EHOSTDOWN && statuses[i] != -ENOMEM) {
            file->stale = true;
            name_save_description(file->name, NULL);
        }
        if (status == 0 || (status == -EHOSTDOWN && statuses[i] != status)) {
            call->subject = file->name->path;
            status = error_set(&call->error, statuses[i], "%s", cause_of(statuses[i]));
        }
    }
    return status;
}

/*
 * The daemon also answers -ESTALE for a file that was evicted during the read but has not changed.
 * This opens each stale file again and compares the versions.
 */
static bool none_has_changed(const struct round *round, const struct call *call)
{
    struct call check_call = *call;

    check_call.interrupted = NULL;
    check_call.flags |= FC_NO_WAIT;
    for (size_t i = 0; i < round->count; i++) {
        struct file *file = round->ranges[i].file;
        struct file now = {.name = file->name};

        if (!file->stale)
            continue;

        bool same = file_open(&now, file->no_fill ? FILE_NO_FILL : 0, &check_call) == 0 &&
                    file_version_equal(now.version, file->version);
        file_close(&now);
        if (!same)
            return false;
        file->stale = false;
    }
    return true;
}

static int exchange(const struct round *round, struct request *request, struct call *call)
{
    const struct iovec *statuses = &request->reply.into[0];

    for (;;) {
        call->subject = round->ranges[0].file->name->path;
        int status = request_run(request, call);
        if (status < 0)
            return status;
        request_finish(request);

        status = check_statuses(round, statuses->iov_base, call);
        if (status == 0 && request->reply.size != statuses->iov_len + round->bytes)
            return request_malformed(call);
        if (status != -EHOSTDOWN && !(status == -ESTALE && none_has_changed(round, call)))
            return status;
        status = call_pause(call);
        if (status < 0)
            return status;
    }
}

static int run_round(const struct round *round, char *buffer, struct call *call)
{
    size_t size =
        sizeof(struct wire_read) + round->count * sizeof(struct wire_range) + round->path_bytes;
    struct wire_read *body = malloc(size);
    int32_t *statuses = calloc(round->count + 1, sizeof *statuses);
    struct request request = {
        .type = WIRE_READ,
        .body = body,
        .size = size,
        .reply.into = {{statuses, round->count * sizeof *statuses}, {buffer, round->bytes}},
    };
    int status;

    if (body && statuses) {
        encode(round, body);
        status = exchange(round, &request, call);
    } else {
        status = call_out_of_memory(call);
    }
    free(statuses);
    free(body);
    return status;
}

int fetch_run(const struct fetch *fetch, char *buffer, struct call *call)
{
    uint64_t max_bytes = WIRE_MAX_READ;

    for (size_t done = 0; done < fetch->count;) {
        struct round round = round_of(fetch->ranges + done, fetch->count - done, max_bytes);

        if (done)
            call_progress(call);
        int status = run_round(&round, buffer, call);
        if (status == -ENOMEM && round.bytes > MAX_RANGE) {
            max_bytes = MAX_RANGE;
            continue;
        }
        if (status < 0)
            return status;
        buffer += round.bytes;
        done += round.count;
    }
    return 0;
}

void fetch_clear(struct fetch *fetch)
{
    free(fetch->ranges);
    *fetch = (struct fetch){0};
}

int fetch_bytes(struct file *file, uint64_t offset, uint64_t length, char *to, struct call *call)
{
    uint64_t size = file->version->size;
    struct fetch fetch = {0};

    if (offset > size || length > size - offset)
        return error_set(&call->error, -ERANGE,
                         "%" PRIu64 " bytes from %" PRIu64 " are not within its %" PRIu64, length,
                         offset, size);
    if (file->bytes) {
        memcpy(to, file->bytes + offset, length);
        return 0;
    }

    int status = fetch_add(&fetch, file, offset, length, call);
    if (status == 0)
        status = fetch_run(&fetch, to, call);
    fetch_clear(&fetch);
    return status;
}
