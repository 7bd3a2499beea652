/* `results`: lists the results of decoders, which no directory's listing shows. */
#include <stdlib.h>

#include "daemon/cache/jobs/result_list.h"
#include "daemon/common/alloc.h"
#include "daemon/server/command.h"

struct results_command {
    struct result_list list;
    json_t *results;
};

static void add_result(struct result_list *list, const struct listed_result *result)
{
    const char *tag = result->path->tag;
    size_t length = result_tag_name_length(tag);
    char *decoder = alloc_printf("%.*s", (int)length, tag);
    char *path = mount_view_client_path(list->selection->as->identity.view, result->path->source);

    /* It has no path if the caller has mounted only another hard link to its source. */
    if (path)
        json_push(container_of(list, struct results_command, list)->results,
                  json_build("{so so ss sI ss sb}", "path", json_text(path), "decoder",
                             json_text(decoder), "digest", tag + length + 1, "size",
                             (json_int_t)result->size, "where",
                             result->is_resident ? "ram" : "disk", "pinned", result->is_pinned));
    free(path);
    free(decoder);
}

static void reply(struct result_list *list)
{
    struct results_command *command = container_of(list, struct results_command, list);

    command_reply(command_of_selection(list->selection),
                  json_build("{so}", "results", command->results));
    free(command);
}

void verb_results(struct command *command)
{
    struct results_command *results = alloc_one(struct results_command);

    results->list =
        (struct result_list){.selection = &command->selection, .found = add_result, .done = reply};
    results->results = json_build("[]");
    result_list_start(&results->list);
}
