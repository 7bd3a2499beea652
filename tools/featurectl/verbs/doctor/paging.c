#include "tools/featurectl/verbs/doctor/paging.h"

#include <libgen.h>
#include <string.h>

#include "daemon/common/huge_pages.h"
#include "daemon/common/settings.h"
#include "proto/pages.h"
#include "tools/featurectl/base/field.h"

#define SETTING "/sys/kernel/mm/transparent_hugepage/shmem_enabled"

/* Tries the memory that the user's own daemon would have. */
static enum huge_pages probe_own_arena(bool *has_directory)
{
    char *arguments[] = {"featurecached", "--user", NULL};
    struct settings settings = {0};
    struct error error;

    settings_load(2, arguments, &settings, &error);
    /* The daemon would create the directory, on the file system of its parent. */
    char *directory = settings.arena_dir;
    if (directory && access(directory, F_OK) != 0)
        directory = dirname(directory);

    enum huge_pages method = huge_pages_probe(directory);
    *has_directory = directory;
    settings_clear(&settings);
    return method;
}

static const char *find_cure(bool has_directory)
{
    if (huge_page_size() > HUGE_PAGES_MAX_SIZE || access(SETTING, F_OK) != 0)
        return NULL;
    if (has_directory)
        return "mount the tmpfs of --arena-dir with huge=advise, and do not set shmem_enabled to "
               "deny";
    return "as root, echo advise > " SETTING;
}

json_t *paging_survey(const json_t *survey)
{
    const json_t *daemon = json_object_get(survey, "daemon");
    const json_t *data = json_object_get(survey, "data");
    const char *method = field_text(daemon, "huge_pages");
    bool has_directory = field_flag(daemon, "arena_dir");
    uint64_t bytes = field_count(data, field_count(data, "files") ? "fitting_bytes" : "room");

    if (!*method)
        method = huge_pages_name(probe_own_arena(&has_directory));

    bool has_none = strcmp(method, huge_pages_name(HUGE_PAGES_NONE)) == 0;
    uint64_t entries = bytes / (has_none ? page_size() : huge_page_size());
    return json_pack("{ss sI sI ss?}", "method", method, "size",
                     (json_int_t)(has_none ? 0 : huge_page_size()), "page_table_bytes",
                     (json_int_t)entries * (json_int_t)sizeof(uint64_t), "cure",
                     has_none ? find_cure(has_directory) : NULL);
}
