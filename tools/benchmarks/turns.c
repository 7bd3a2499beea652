/* Preloaded into the daemon, it logs the CPU time of each long turn of the main thread's loop. */
#include <stdio.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

static const double LEAST_LOGGED_SECONDS = 0.0005;

static double thread_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

__attribute__((visibility("default"))) int epoll_wait(int epfd, struct epoll_event *events,
                                                      int maxevents, int timeout)
{
    static double woke_at;

    if (gettid() != getpid())
        return epoll_pwait(epfd, events, maxevents, timeout, NULL);

    double spent = thread_seconds() - woke_at;
    if (woke_at > 0 && spent > LEAST_LOGGED_SECONDS)
        dprintf(STDERR_FILENO, "turn of %f s\n", spent);

    int count = epoll_pwait(epfd, events, maxevents, timeout, NULL);
    woke_at = thread_seconds();
    return count;
}
