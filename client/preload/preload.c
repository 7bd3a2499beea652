#include "client/preload/preload.h"

#include <errno.h>
#include <string.h>

#include "client/preload/caller.h"

struct record *preload_record;
PRELOAD_THREAD_LOCAL bool preload_is_inside;

/* A daemon that is started under the run must read its sources itself. */
static bool is_our_own_program(void)
{
    return strcmp(program_invocation_short_name, "featurecached") == 0 ||
           strcmp(program_invocation_short_name, "featurectl") == 0;
}

__attribute__((constructor)) static void start(void)
{
    int saved = errno;
    struct record *record = is_our_own_program() ? NULL : record_join();

    if (record && record->any_reader) {
        caller_init();
        preload_record = record;
    }
    errno = saved;
}

void preload_note_write(int directory, const char *path, enum write_kind kind)
{
    bool was_inside = preload_is_inside; /* it is, if a signal handler has interrupted us */
    int saved = errno;

    if (!preload_record || !path)
        return;
    preload_is_inside = true;
    writes_note(preload_record, directory, path, kind);
    preload_is_inside = was_inside;
    errno = saved;
}
