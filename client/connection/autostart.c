/*
 * A short-lived child process, the starter, does the work. It takes a file lock, spawns the daemon
 * if the socket still does not answer, and exits when the socket answers or the daemon has died.
 * The daemon then has no parent in the job, so a launcher that kills its process tree does not kill
 * the daemon.
 *
 * The starter is forked from a process that has threads. So it must not call anything that
 * allocates memory or takes a lock inside libc.
 */
#include "client/connection/autostart.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/clock.h"
#include "proto/path.h"

#define PROGRAM "featurecached"

enum {
    START_SECONDS = 3, /* then the starter exits, the daemon goes on, and the caller retries */
    DAEMON_DIED = 255, /* any other exit status of the starter is an errno */
};

static const double RETRY_SECONDS = 1;

struct launch {
    const struct address *address;
    char program[PATH_MAX];
    char lock[PATH_MAX];
    char log[PATH_MAX];
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
};

static const char *preferred_program;

void autostart_set_program(const char *path)
{
    preferred_program = path;
}

bool autostart_is_allowed(const struct address *address, const struct call *call)
{
    static const char *const refusals[] = {"0", "no", "off", "false"};

    if (address->kind != ADDRESS_USER || call->flags & FC_NO_START)
        return false;

    const char *setting = getenv("FEATURECACHE_AUTOSTART");
    for (size_t i = 0; setting && i < sizeof refusals / sizeof *refusals; i++)
        if (strcasecmp(setting, refusals[i]) == 0)
            return false;
    return true;
}

void autostart_find_program(char *program)
{
    char self[PATH_MAX] = "";

    if (preferred_program) {
        snprintf(program, PATH_MAX, "%s", preferred_program);
        return;
    }
    if (readlink("/proc/self/exe", self, sizeof self - 1) > 0) {
        snprintf(program, PATH_MAX, "%.*s/" PROGRAM, (int)path_parent_length(self), self);
        if (access(program, X_OK) == 0)
            return;
    }
    snprintf(program, PATH_MAX, PROGRAM);
}

static bool answers(const struct address *address)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool connected = fd >= 0 && connect(fd, &address->socket, sizeof address->socket) == 0;

    if (fd >= 0)
        close(fd);
    return connected;
}

static int starter(const struct launch *launch)
{
    const char *arguments[] = {launch->program, "--user", "--socket",
                               launch->address->socket.sun_path, NULL};
    sigset_t alarms;
    pid_t daemon;

    setsid();
    closefrom(0);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGALRM, SIG_DFL);
    sigemptyset(&alarms);
    sigaddset(&alarms, SIGALRM);
    sigprocmask(SIG_UNBLOCK, &alarms, NULL);
    alarm(START_SECONDS);

    int lock = open(launch->lock, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (lock < 0 || flock(lock, LOCK_EX) < 0 || chdir("/") < 0)
        return errno;
    if (answers(launch->address))
        return 0;

    int failure = posix_spawnp(&daemon, launch->program, &launch->actions, &launch->attributes,
                               (char **)arguments, environ);
    while (!failure && !answers(launch->address)) {
        if (waitpid(daemon, NULL, WNOHANG) == daemon)
            return DAEMON_DIED;
        poll(NULL, 0, 2);
    }
    return failure;
}

/* Returns 0, DAEMON_DIED or an errno. */
static int run_starter(const struct launch *launch)
{
    sigset_t all;
    sigset_t before;
    int ending = 0;

    /* None of the program's signal or fork handlers may run in the starter. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t child = _Fork();
    if (child == 0)
        _exit(starter(launch));
    int failure = errno;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (child < 0)
        return failure;

    /*
     * The program may reap the starter before we do. The caller's next connect() then shows whether
     * the daemon started.
     */
    TEMP_FAILURE_RETRY(waitpid(child, &ending, 0));
    return WIFEXITED(ending) ? WEXITSTATUS(ending) : 0;
}

static int launch_daemon(struct launch *launch)
{
    posix_spawn_file_actions_t *actions = &launch->actions;
    posix_spawnattr_t *attributes = &launch->attributes;
    sigset_t signals;

    posix_spawnattr_init(attributes);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(attributes, &signals);
    posix_spawnattr_setflags(attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    posix_spawn_file_actions_init(actions);
    bool ready =
        !posix_spawn_file_actions_addopen(actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) &&
        !posix_spawn_file_actions_addopen(actions, STDOUT_FILENO, launch->log,
                                          O_WRONLY | O_CREAT | O_APPEND, S_IRUSR | S_IWUSR) &&
        !posix_spawn_file_actions_adddup2(actions, STDOUT_FILENO, STDERR_FILENO);
    int failure = ready ? run_starter(launch) : ENOMEM;

    posix_spawn_file_actions_destroy(actions);
    posix_spawnattr_destroy(attributes);
    return failure;
}

static int quote_log(const char *log, struct error *error)
{
    char tail[ERROR_TEXT_SIZE / 2];
    ssize_t length = 0;
    int fd = open(log, O_RDONLY | O_CLOEXEC);

    if (fd >= 0) {
        if (lseek(fd, 1 - (off_t)sizeof tail, SEEK_END) < 0)
            lseek(fd, 0, SEEK_SET);
        length = read(fd, tail, sizeof tail - 1);
        close(fd);
    }
    tail[length > 0 ? length - 1 : 0] = '\0';

    const char *line = strrchr(tail, '\n');
    return error_set(error, -EHOSTDOWN, "your daemon did not start; %s ends with: %s", log,
                     line ? line + 1 : tail);
}

int autostart_run(const struct address *address, struct call *call)
{
    static _Atomic double failed_at;
    static _Atomic int failure;
    struct launch launch = {.address = address};

    int status = address_check_directory(address, true, &call->error);
    if (status < 0)
        return status;
    autostart_find_program(launch.program);
    address_neighbour(address, "start.lock", launch.lock);
    address_neighbour(address, "daemon.log", launch.log);

    int outcome = failure;
    if (!outcome || clock_now() - failed_at > RETRY_SECONDS) {
        outcome = launch_daemon(&launch);
        failed_at = clock_now();
        failure = outcome;
    }
    if (outcome == DAEMON_DIED)
        return quote_log(launch.log, &call->error);
    if (outcome)
        return error_set(&call->error, -EHOSTDOWN, "cannot start %s: %s", launch.program,
                         strerror(outcome));
    return 0;
}
