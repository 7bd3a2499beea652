#include "client/connection/address.h"

#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "client/call.h"
#include "proto/path.h"
#include "proto/wire.h"

static struct address chosen;    /* by fc_set_socket() */
static _Atomic uint64_t reached; /* the hash of the socket that answered last */

static uint64_t hash_of(const char *path)
{
    return path_hash(path, strlen(path)).low;
}

static int address_make(struct address *address, enum address_kind kind, const char *path,
                        struct error *error)
{
    size_t length = strlen(path);

    if (length >= sizeof address->socket.sun_path)
        return error_set(error, -ENAMETOOLONG, "the socket's path is over %zu bytes long: %s",
                         sizeof address->socket.sun_path - 1, path);
    *address = (struct address){.kind = kind, .socket.sun_family = AF_UNIX};
    memcpy(address->socket.sun_path, path, length);
    return 0;
}

static const char *given_socket(void)
{
    const char *path =
        *chosen.socket.sun_path ? chosen.socket.sun_path : getenv("FEATURECACHE_SOCKET");

    return path && *path ? path : NULL;
}

/* Other hosts would use the same socket and lock there, and only one could have a daemon. */
static bool is_on_network(const char *directory)
{
    static const uint32_t types[] = {
        0x00006969 /* NFS */,    0x0bd00bd0 /* Lustre */, 0x47504653 /* GPFS */,
        0x00c36400 /* CephFS */, 0x19830326 /* BeeGFS */, 0x18031977 /* WekaFS */,
        0xaad7aaea /* PanFS */,  0xff534d42 /* CIFS */,   0xfe534d42 /* SMB2 */,
    };
    struct statfs about;

    if (statfs(directory, &about) < 0)
        return false;
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if ((uint32_t)about.f_type == types[i])
            return true;
    return false;
}

static bool is_usable_runtime(const char *runtime)
{
    struct stat about;

    /* A Slurm job inherits the login node's. Here it exists only while the user is logged in. */
    if (getenv("SLURM_JOB_ID") && path_is_under(runtime, "/run/user"))
        return false;
    /* After su, it may still be the directory of the previous user. */
    return stat(runtime, &about) == 0 && (about.st_uid == geteuid() || about.st_mode & S_IWOTH);
}

static const char *runtime_directory(void)
{
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    const char *temporary = getenv("TMPDIR");

    if (runtime && *runtime == '/' && is_usable_runtime(runtime) && !is_on_network(runtime))
        return runtime;
    return temporary && *temporary == '/' && !is_on_network(temporary) ? temporary : P_tmpdir;
}

int address_find(struct address *address, struct error *error)
{
    const char *given = given_socket();
    char own[PATH_MAX];

    if (given)
        return address_make(address, ADDRESS_GIVEN, given, error);
    /*
     * If the system daemon answered before, wait for it even while its socket is missing. Otherwise
     * each user would start their own daemon whenever it restarts.
     */
    if (reached == hash_of(WIRE_SYSTEM_SOCKET) || access(WIRE_SYSTEM_SOCKET, F_OK) == 0)
        return address_make(address, ADDRESS_SYSTEM, WIRE_SYSTEM_SOCKET, error);
    snprintf(own, sizeof own, "%s/featurecache-%u/daemon.sock", runtime_directory(), geteuid());
    path_normalize(own);
    return address_make(address, ADDRESS_USER, own, error);
}

bool address_is_outdated(const struct address *address)
{
    const char *given = given_socket();

    return given ? strcmp(given, address->socket.sun_path) != 0 : address->kind == ADDRESS_GIVEN;
}

void address_neighbour(const struct address *address, const char *name, char *path)
{
    const char *socket = address->socket.sun_path;

    snprintf(path, PATH_MAX, "%.*s/%s", (int)path_parent_length(socket), socket, name);
    path_normalize(path);
}

int address_check_directory(const struct address *address, bool create, struct error *error)
{
    char directory[PATH_MAX];
    struct stat about;

    address_neighbour(address, "", directory);
    if (create && mkdir(directory, S_IRWXU) < 0 && errno != EEXIST)
        return error_from_errno(error, "cannot create %s for your daemon", directory);
    if (lstat(directory, &about) < 0)
        return error_set(error, -EHOSTDOWN, "no daemon is running: there is no %s and no %s",
                         WIRE_SYSTEM_SOCKET, address->socket.sun_path);
    if (!S_ISDIR(about.st_mode) || about.st_uid != geteuid() || about.st_mode & (S_IRWXG | S_IRWXO))
        return error_set(error, -EACCES,
                         "%s must be a directory that you own and that nobody else may use",
                         directory);
    return 0;
}

void address_mark_reached(const struct address *address)
{
    reached = hash_of(address->socket.sun_path);
}

bool address_was_reached(const struct address *address)
{
    return reached == hash_of(address->socket.sun_path);
}

int fc_set_socket(const char *path, struct fc_error *error)
{
    struct call call;

    call_init(&call, 0);
    int status = address_make(&chosen, ADDRESS_GIVEN, path ? path : "", &call.error);
    return call_finish(&call, status, error);
}

int fc_get_socket(char **path, struct fc_error *error)
{
    struct call call;
    struct address address;

    call_init(&call, 0);
    int status = address_find(&address, &call.error);
    if (status == 0 && !(*path = strdup(address.socket.sun_path)))
        status = call_out_of_memory(&call);
    return call_finish(&call, status, error);
}
