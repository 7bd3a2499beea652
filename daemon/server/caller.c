#include "daemon/server/caller.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/common/alloc.h"

static int read_socket_groups(int fd, struct identity *identity)
{
    socklen_t size = 0;

    /* With a size of 0 the call fails, and sets the size that it needs. */
    getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, &(gid_t){0}, &size);
    identity->groups = alloc_zeroed(size, 1);
    identity->group_count = size / sizeof(gid_t);
    return getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, identity->groups, &size);
}

/* Returns the text after the label of that line, or NULL. */
static const char *find_line(const char *status, const char *label)
{
    const char *line = strstr(status, label);

    return line ? line + strlen(label) : NULL;
}

/* The line has the real id, and then the effective one, which is what a socket records. */
static bool has_effective_id(const char *line, unsigned id)
{
    char *end;

    if (!line)
        return false;
    strtoul(line, &end, 10);
    return strtoul(end, NULL, 10) == id;
}

/* Fails unless the process still has the ids that it connected with: its pid may be reused. */
static bool parse_groups(const char *status, struct identity *identity)
{
    const char *groups = find_line(status, "\nGroups:");

    if (!groups || !has_effective_id(find_line(status, "\nUid:"), identity->uid) ||
        !has_effective_id(find_line(status, "\nGid:"), identity->gid))
        return false;
    free(identity->groups);
    identity->groups = alloc_zeroed(strlen(groups), sizeof(gid_t));
    identity->group_count = 0;
    for (char *end; strspn(groups += strspn(groups, " \t"), "0123456789"); groups = end)
        identity->groups[identity->group_count++] = (gid_t)strtoul(groups, &end, 10);
    return true;
}

static bool read_process_groups(pid_t pid, struct identity *identity)
{
    char path[32];
    char *status = NULL;

    snprintf(path, sizeof path, "/proc/%d/status", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;

    bool is_known =
        getdelim(&status, &(size_t){0}, '\0', file) > 0 && parse_groups(status, identity);
    fclose(file);
    free(status);
    return is_known;
}

int caller_identify(int fd, bool is_private, struct identity *identity, pid_t *pid,
                    struct error *error)
{
    struct ucred caller;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller, &(socklen_t){sizeof caller}) < 0)
        return error_from_errno(error, "cannot tell who is connecting");
    *identity = (struct identity){.uid = caller.uid, .gid = caller.gid};
    *pid = caller.pid;
    if (read_socket_groups(fd, identity) == 0)
        return 0;
    if (errno != ENOPROTOOPT)
        return error_from_errno(error, "cannot tell the groups of who is connecting");

    /* Older releases of gVisor answer SO_PEERCRED with the credentials of whoever asks. */
    if (caller.pid == getpid())
        *pid = 0;
    if (*pid && read_process_groups(*pid, identity))
        return 0;
    /* A user's own daemon reads with its own groups in any case. */
    if (is_private && read_process_groups(getpid(), identity))
        return 0;
    return error_set(
        error, -EPERM, "the daemon cannot tell %s, so run it as the same user with --user",
        caller.pid == getpid() ? "who is connecting on this kernel"
                               : "this process's groups: the kernel lacks SO_PEERGROUPS, and the "
                                 "daemon's /proc does not show the process");
}
