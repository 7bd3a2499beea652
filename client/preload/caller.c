#include "client/preload/caller.h"

#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <unistd.h>
#include <unwind.h>

#include "client/preload/preload.h"

enum { STACK_NEEDED = 48 << 10 };

static pid_t process; /* as of the last fork() that ran our handlers */
static uid_t user;    /* the daemon serves the user who connected */
static _Atomic bool has_unmasked_handlers;

static void remember_process(void)
{
    process = getpid();
}

void caller_init(void)
{
    remember_process();
    user = geteuid();
    pthread_atfork(NULL, NULL, remember_process);
}

void caller_expect_unmasked_handlers(void)
{
    has_unmasked_handlers = true;
}

static _Unwind_Reason_Code find_signal_frame(struct _Unwind_Context *frame, void *found)
{
    _Unwind_GetIPInfo(frame, found);
    return *(int *)found ? _URC_END_OF_STACK : _URC_NO_REASON;
}

/* Walking the stack is slow. It is not needed while no signal is blocked, as is usual. */
static bool is_in_signal_handler(void)
{
    sigset_t blocked;
    int found = 0;

    sigemptyset(&blocked);
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    if (has_unmasked_handlers || !sigisemptyset(&blocked))
        _Unwind_Backtrace(find_signal_frame, &found);
    return found;
}

/* The stack of a coroutine is not the thread's, and its size is not known. */
static bool has_enough_stack(void)
{
    static PRELOAD_THREAD_LOCAL void *lowest;
    pthread_attr_t attributes;
    size_t size;

    if (!lowest && gettid() == process) {
        lowest = &process; /* the main thread's stack grows, so take any address far from it */
    } else if (!lowest && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &lowest, &size);
        pthread_attr_destroy(&attributes);
    }
    return (uintptr_t)__builtin_frame_address(0) - (uintptr_t)lowest > STACK_NEEDED;
}

bool caller_is_safe(void)
{
    return getpid() == process && geteuid() == user && !is_in_signal_handler() &&
           has_enough_stack();
}
