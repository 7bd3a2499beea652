#include "daemon/source/local/credentials.h"

#include <errno.h>
#include <linux/capability.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/common/alloc.h"
#include "proto/path.h"

static struct identity own;
static pthread_once_t own_once = PTHREAD_ONCE_INIT;

/* Runs before any thread has changed its credentials. */
static void remember_own(void)
{
    int count = getgroups(0, NULL);

    own.uid = geteuid();
    own.gid = getegid();
    own.groups = alloc_zeroed((size_t)count + 1, sizeof *own.groups);
    own.group_count = (size_t)getgroups(count, own.groups);
}

/* Makes every permitted capability effective, or none. */
static bool use_capabilities(bool use)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    if (syscall(SYS_capget, &header, sets) != 0)
        return false;
    if (!sets[0].permitted && !sets[1].permitted)
        return true;
    for (size_t i = 0; i < _LINUX_CAPABILITY_U32S_3; i++)
        sets[i].effective = use ? sets[i].permitted : 0;
    return syscall(SYS_capset, &header, sets) == 0;
}

static bool set_ids(const struct identity *as)
{
    static _Thread_local bool regrouped;

    /* glibc's setgroups() would change every thread. */
    if (as != &own || regrouped) {
        if (syscall(SYS_setgroups, as->group_count, as->groups) != 0)
            return false;
        regrouped = true;
    }
    /*
     * These two never report failure. To check them, pass an invalid id, which returns the current
     * one.
     */
    setfsgid(as->gid);
    setfsuid(as->uid);
    return (gid_t)setfsgid((gid_t)-1) == as->gid && (uid_t)setfsuid((uid_t)-1) == as->uid;
}

int credentials_assume(const struct identity *as)
{
    static _Thread_local struct {
        uid_t uid;
        gid_t gid;
        struct path_hash groups; /* `low` is 0 while the thread's credentials are unknown */
    } now;
    struct path_hash groups =
        path_hash((const char *)as->groups, as->group_count * sizeof *as->groups);

    if (now.uid == as->uid && now.gid == as->gid && now.groups.low == groups.low &&
        now.groups.high == groups.high)
        return 0;

    pthread_once(&own_once, remember_own);
    now.groups.low = 0;
    bool changed = use_capabilities(true) && (set_ids(as) || (as->uid == own.uid && set_ids(&own)));
    /*
     * setfsuid() drops CAP_DAC_READ_SEARCH only when it changes from uid 0. The service does not
     * run as uid 0, so we drop the capabilities ourselves.
     */
    if (!changed || !use_capabilities(as->uid == 0))
        return -EPERM;
    now.uid = as->uid;
    now.gid = as->gid;
    now.groups = groups;
    return 0;
}
