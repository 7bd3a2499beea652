/* WIRE_MOUNTS: compares a client's stat() of its mounts with the sources (source/mount_view.h). */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"
#include "daemon/server/requests.h"

struct mounts_request {
    struct peer *peer;
    struct identity as; /* the client's, without its mounts */
    struct mount_question *questions;
    size_t question_count;

    /* One of each for every question that the client has answered. */
    struct mount_answer {
        const struct mount_question *question;
        struct file_version stated;
    } *answers;
    const char **paths;
    struct source_resolve resolve;
};

static struct mount_view *view_of(const struct peer *peer)
{
    return peer->client->principal->identity.view;
}

bool request_awaits_mounts(const struct peer *peer)
{
    struct mount_question *questions;
    size_t count = mount_view_ask(view_of(peer), &questions);

    mount_questions_free(questions, count);
    return count;
}

static void reply_with_questions(struct peer *peer)
{
    struct mount_question *questions;
    size_t count = mount_view_ask(view_of(peer), &questions);

    for (size_t i = 0; i < count; i++) {
        struct wire_mount mount = {.needs_times = questions[i].needs_times};

        peer_append(peer, &mount, sizeof mount);
        peer_append(peer, questions[i].client_path, strlen(questions[i].client_path) + 1);
    }
    mount_questions_free(questions, count);
    peer_reply(peer);
}

static void on_resolved(struct source_resolve *resolve)
{
    struct mounts_request *request = container_of(resolve, struct mounts_request, resolve);
    struct peer *peer = request->peer;

    /* A match that is confirmed is part of the saved state. */
    for (size_t i = 0; i < resolve->count; i++)
        peer->cache->catalog.revision +=
            mount_view_confirm(view_of(peer), request->answers[i].question,
                               &request->answers[i].stated, &resolve->entries[i]);
    source_entries_free(resolve->entries, resolve->count);
    mount_questions_free(request->questions, request->question_count);
    free(request->answers);
    free((void *)request->paths);
    free(request);
    reply_with_questions(peer);
}

/* The body has a NUL after it, so a path that is cut short still ends. */
static bool find_answer(const struct peer *peer, const char *path, struct file_version *stated)
{
    for (size_t at = 0; at + sizeof(struct wire_mount) < peer->header.size;) {
        const char *answered = peer->body + at + sizeof(struct wire_mount);
        struct wire_mount mount;

        if (strcmp(answered, path) == 0) {
            memcpy(&mount, peer->body + at, sizeof mount);
            *stated = (struct file_version){
                .id.inode = mount.inode, .mtime_ns = mount.mtime_ns, .ctime_ns = mount.ctime_ns};
            return true;
        }
        at += sizeof mount + strlen(answered) + 1;
    }
    return false;
}

void request_mounts(struct peer *peer)
{
    struct mounts_request *request = alloc_one(struct mounts_request);
    size_t count = 0;

    request->peer = peer;
    request->as = peer->client->principal->identity;
    request->as.view = NULL;
    request->question_count = mount_view_ask(view_of(peer), &request->questions);
    request->answers = alloc_zeroed(request->question_count, sizeof *request->answers);
    request->paths = alloc_zeroed(request->question_count, sizeof(char *));
    for (size_t i = 0; i < request->question_count; i++) {
        const struct mount_question *question = &request->questions[i];

        if (find_answer(peer, question->client_path, &request->answers[count].stated)) {
            request->answers[count].question = question;
            request->paths[count++] = question->daemon_path;
        }
    }
    request->resolve = (struct source_resolve){
        .as = &request->as,
        .paths = request->paths,
        .count = count,
        .timeout = TIMEOUT_SHORT,
        .done = on_resolved,
    };
    if (count)
        sources_resolve(peer->cache->catalog.sources, &request->resolve);
    else
        on_resolved(&request->resolve);
}
