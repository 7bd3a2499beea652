/*
 * A program that knows nothing of the cache. `plain_reader HOW DIRECTORY NAME` opens the file in
 * one of many ways, checks what libc promises of the result, and copies the bytes to stdout.
 */
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 8, SMALL_STACK = 24 << 10 };

static const char *directory;
static const char *name;
static char path[PATH_MAX];
static volatile sig_atomic_t opened;

static int with_open(void)
{
    int lowest = dup(STDOUT_FILENO);

    assert(lowest >= 0 && close(lowest) == 0);
    errno = EDOM;
    int fd = open(path, O_RDONLY);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Errno): glibc keeps it, and programs rely on that */
    assert(fd == lowest && errno == EDOM && fcntl(fd, F_GETFD) == 0);
    return fd;
}

static int with_flags(void)
{
    int fd = open64(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);

    assert(fd >= 0 && fcntl(fd, F_GETFD) == FD_CLOEXEC && fcntl(fd, F_GETFL) & O_NONBLOCK);
    return fd;
}

static int with_openat(void)
{
    int start = open(directory, O_RDONLY | O_DIRECTORY);

    assert(start >= 0);
    return openat(start, name, O_RDONLY);
}

static int with_relative_path(void)
{
    assert(chdir(directory) == 0);
    snprintf(path, sizeof path, "..%s/./%s", strrchr(directory, '/'), name);
    return open(path, O_RDONLY);
}

static int with_fopen(void)
{
    static FILE *stream;

    stream = fopen(path, "rbe");
    assert(stream && fcntl(fileno(stream), F_GETFD) == FD_CLOEXEC);
    return fileno(stream);
}

static void *open_in_thread(void *unused)
{
    opened = open(path, O_RDONLY);
    assert(opened >= 0);
    return NULL;
}

static int run_threads(int count, const pthread_attr_t *attributes)
{
    pthread_t threads[THREADS];

    for (int i = 0; i < count; i++)
        assert(pthread_create(&threads[i], attributes, open_in_thread, NULL) == 0);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    return opened;
}

/* Thread pools often block every signal. */
static int with_threads(void)
{
    sigset_t all;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    return run_threads(THREADS, NULL);
}

static int with_small_stack(void)
{
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, SMALL_STACK);
    return run_threads(1, &attributes);
}

static int in_child(pid_t make(void))
{
    int status = 0;

    assert(close(with_open()) == 0);
    pid_t child = make();
    if (child == 0)
        return with_open();
    waitpid(child, &status, 0);
    exit(status != 0);
}

static int with_fork(void)
{
    return in_child(fork);
}

static int with_bare_fork(void)
{
    return in_child(_Fork);
}

static int with_exec(void)
{
    close(STDIN_FILENO);
    assert(open(path, O_RDONLY) == STDIN_FILENO);
    return execlp("cat", "cat", NULL);
}

static void open_in_handler(int number)
{
    opened = open(path, O_RDONLY);
}

static int in_handler(int flags)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = open_in_handler, .sa_flags = flags}, NULL);
    raise(SIGUSR1);
    return opened;
}

static int with_handler(void)
{
    return in_handler(0);
}

static int with_unmasked_handler(void)
{
    return in_handler(SA_NODEFER);
}

/* Takes over the numbers of any sockets that the first open left, as a shell may. */
static int with_reused_numbers(void)
{
    enum { FIRST = 3, LAST = 20 };

    assert(close(with_open()) == 0);
    for (int fd = FIRST; fd <= LAST; fd++)
        assert(dup2(STDOUT_FILENO, fd) == fd);

    int result = with_open();
    for (int fd = FIRST; fd <= LAST; fd++)
        assert(fcntl(fd, F_GETFD) == 0);
    return result;
}

static const struct {
    const char *how;
    int (*open)(void);
} ways[] = {
    {"open", with_open},
    {"flags", with_flags},
    {"openat", with_openat},
    {"relative", with_relative_path},
    {"fopen", with_fopen},
    {"threads", with_threads},
    {"small stack", with_small_stack},
    {"fork", with_fork},
    {"_Fork", with_bare_fork},
    {"exec", with_exec},
    {"handler", with_handler},
    {"unmasked handler", with_unmasked_handler},
    {"reused numbers", with_reused_numbers},
};

int main(int argc, char **argv)
{
    static char buffer[1 << 16];
    ssize_t count;
    int fd = -1;

    assert(argc == 4);
    directory = argv[2];
    name = argv[3];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++)
        if (strcmp(argv[1], ways[i].how) == 0)
            fd = ways[i].open();
    assert(fd >= 0);
    while ((count = read(fd, buffer, sizeof buffer)) > 0)
        fwrite(buffer, 1, (size_t)count, stdout);
    return count < 0;
}
