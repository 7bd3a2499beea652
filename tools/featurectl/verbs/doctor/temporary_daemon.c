#include "tools/featurectl/verbs/doctor/temporary_daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <featurecache.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/connection/autostart.h"
#include "daemon/common/alloc.h"
#include "tools/featurectl/base/output.h"
#include "tools/featurectl/remote/remote.h"

enum {
    ACTIVATION_FD = 3,   /* where systemd's socket activation puts the listening socket */
    LONGEST_TMPDIR = 64, /* leaves room for the rest of a socket's path */
    EXIT_POLLS = 1000,
    EXIT_POLL_MICROSECONDS = 1000,
};

/* The daemon inherits a socket that is already listening, so we can connect before it is ready. */
static _Noreturn void exec_daemon(const char *path, int listener, int log)
{
    char program[PATH_MAX];
    const char *libraries = getenv("LD_LIBRARY_PATH");
    const char *arguments[] = {program, "--user", "--socket", path, NULL};
    char *environment[] = {"LISTEN_FDS=1", alloc_printf("LISTEN_PID=%d", getpid()),
                           libraries ? alloc_printf("LD_LIBRARY_PATH=%s", libraries) : NULL, NULL};

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    autostart_find_program(program);
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    dup2(listener, ACTIVATION_FD);
    fcntl(ACTIVATION_FD, F_SETFD, 0); /* dup2() leaves FD_CLOEXEC set if the two fds are equal */
    closefrom(ACTIVATION_FD + 1);
    execvpe(program, (char **)arguments, environment);
    dprintf(STDERR_FILENO, "cannot run %s: %s\n", program, strerror(errno));
    _exit(EXIT_CANNOT_RUN);
}

static int spawn(const struct sockaddr_un *address, int log, pid_t *daemon, struct error *error)
{
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int result = 0;

    if (listener < 0)
        return error_from_errno(error, "cannot make a socket");
    if (bind(listener, address, sizeof *address) < 0 || listen(listener, SOMAXCONN) < 0)
        result = error_from_errno(error, "cannot listen at %s", address->sun_path);
    else
        *daemon = fork();
    if (*daemon == 0)
        exec_daemon(address->sun_path, listener, log);
    if (!result && *daemon < 0)
        result = error_from_errno(error, "cannot fork");
    close(listener);
    return result;
}

/* If the daemon does not answer, the first line of its log is a better reason than ours. */
static int connect_to(const struct sockaddr_un *address, int log, struct error *error)
{
    json_auto_t *request = remote_new_request("status");
    json_auto_t *reply = NULL;
    char line[ERROR_TEXT_SIZE] = "";

    fc_set_socket(address->sun_path, NULL);
    int result = remote_ask(request, &reply, error);
    if (result && pread(log, line, sizeof line - 1, 0) > 0)
        error_set(error, result, "%.*s", (int)strcspn(line, "\n"), line);
    return result;
}

static int start_in(const char *directory, pid_t *daemon, struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int log = memfd_create("log", MFD_CLOEXEC);

    if (log < 0)
        return error_from_errno(error, "cannot make a log");
    snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", directory);

    int result = spawn(&address, log, daemon, error);
    if (!result)
        result = connect_to(&address, log, error);
    /* The connection stays open. Removing the socket now means that Ctrl-C leaves no file. */
    unlink(address.sun_path);
    close(log);
    return result;
}

int temporary_daemon_start(pid_t *daemon)
{
    const char *base = getenv("TMPDIR");
    bool is_usable = base && *base == '/' && strlen(base) <= LONGEST_TMPDIR;
    char *directory = alloc_printf("%s/featurecache-doctor-XXXXXX", is_usable ? base : P_tmpdir);
    struct error error;
    int result;

    *daemon = -1;
    if (mkdtemp(directory)) {
        result = start_in(directory, daemon, &error);
        rmdir(directory);
    } else {
        result = error_from_errno(&error, "cannot make %s", directory);
    }
    free(directory);
    if (result)
        return output_fail(EXIT_FAILED, "cannot start a daemon to count the files: %s", error.text);
    return EXIT_DONE;
}

void temporary_daemon_stop(pid_t daemon)
{
    if (daemon < 0)
        return;
    kill(daemon, SIGKILL);
    /* The wait is limited, because a thread that is blocked in a dead mount may never exit. */
    for (int i = 0; i < EXIT_POLLS && waitpid(daemon, NULL, WNOHANG) == 0; i++)
        usleep(EXIT_POLL_MICROSECONDS);
}
