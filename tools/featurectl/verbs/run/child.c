#include "tools/featurectl/verbs/run/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/common/alloc.h"
#include "tools/featurectl/base/output.h"

/* Slurm and torchrun send SIGUSR1 or SIGUSR2 to warn of preemption. */
static const int awaited[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD};

/* If exec fails, its errno is written to the pipe `failure`. Otherwise exec closes the pipe. */
static _Noreturn void exec_command(char **argv, const sigset_t *mask, int failure)
{
    /* We cannot forward SIGKILL, so ask the kernel to kill the child when we die. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, mask, NULL);
    if (output_is_json())
        dup2(STDERR_FILENO, STDOUT_FILENO);
    execvp(argv[0], argv);

    int cause = errno;
    _exit(write(failure, &cause, sizeof cause) < 0 ? EXIT_FAILED : EXIT_CANNOT_RUN);
}

/*
 * A terminal sends its signals to the whole foreground process group, so the child already has
 * them. Forwarding Ctrl-C would interrupt the child's handler for the first one. The exception is a
 * hang-up, which only the session leader gets.
 */
static bool reached_only_us(const siginfo_t *signal)
{
    return signal->si_code != SI_KERNEL || (signal->si_signo == SIGHUP && getsid(0) == getpid());
}

static int supervise(pid_t child, const sigset_t *signals, child_watcher *watch, void *context)
{
    int status = 0;

    while (waitpid(child, &status, WNOHANG) == 0) {
        double seconds = watch(child, context);
        struct timespec pause = {(time_t)seconds,
                                 (long)((seconds - (double)(time_t)seconds) * 1e9)};
        siginfo_t signal;

        if (sigtimedwait(signals, &signal, &pause) > 0 && signal.si_signo != SIGCHLD &&
            reached_only_us(&signal))
            kill(child, signal.si_signo);
    }
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    return WTERMSIG(status) == SIGINT ? -SIGINT : EXIT_SIGNAL_BASE + WTERMSIG(status);
}

/* Returns 0, or the errno that kept the command from starting. */
static int spawn(const struct string_list *arguments, const sigset_t *mask, pid_t *child)
{
    int failure[2];

    if (pipe2(failure, O_CLOEXEC) < 0)
        return errno;

    char **argv = alloc_zeroed(arguments->count + 1, sizeof *argv);
    memcpy(argv, arguments->items, arguments->count * sizeof *argv);
    *child = fork();
    if (*child == 0)
        exec_command(argv, mask, failure[1]);

    int cause = *child < 0 ? errno : 0;
    close(failure[1]);
    if (read(failure[0], &cause, sizeof cause) > 0)
        waitpid(*child, NULL, 0);
    close(failure[0]);
    free(argv);
    return cause;
}

int child_run(const struct string_list *arguments, child_watcher *watch, void *context,
              bool *started)
{
    sigset_t signals;
    sigset_t before;
    pid_t child = 0;

    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof awaited / sizeof *awaited; i++)
        sigaddset(&signals, awaited[i]);
    /*
     * The signals stay blocked after the child ends, so that a late one cannot stop the summary or
     * the clean-up.
     */
    sigprocmask(SIG_BLOCK, &signals, &before);
    signal(SIGCHLD, SIG_DFL);

    int cause = spawn(arguments, &before, &child);
    *started = !cause;
    if (cause)
        return output_fail(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run %s: %s",
                           arguments->items[0], strerror(cause));
    return supervise(child, &signals, watch, context);
}
