/*
 * Preloaded into featurecached, to imitate gVisor: there is no SO_PEERGROUPS. With $PEER set to
 * "self", SO_PEERCRED describes the daemon, as in older releases. With "hidden", it gives no pid.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int getsockopt(int fd, int level, int name, void *value, socklen_t *size)
{
    const char *peer = getenv("PEER");

    if (level == SOL_SOCKET && name == SO_PEERGROUPS) {
        errno = ENOPROTOOPT;
        return -1;
    }

    int status = (int)syscall(SYS_getsockopt, fd, level, name, value, size);
    if (status < 0 || level != SOL_SOCKET || name != SO_PEERCRED || !peer)
        return status;
    if (strcmp(peer, "self") == 0)
        *(struct ucred *)value = (struct ucred){getpid(), geteuid(), getegid()};
    if (strcmp(peer, "hidden") == 0)
        ((struct ucred *)value)->pid = 0;
    return 0;
}
