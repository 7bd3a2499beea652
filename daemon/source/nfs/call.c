#include "daemon/source/nfs/call.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/stat.h>

#include "daemon/common/alloc.h"
#include "daemon/source/nfs/compat.h"
#include "proto/path.h"

enum { LISTING_BYTES = 128 << 10 };

uint32_t call_choose_groups(const struct call *call, uint32_t groups[CALL_MAX_GROUPS])
{
    const struct identity *as = call->as;
    uint32_t count = 0;

    for (size_t i = 0; i < as->group_count; i++) {
        if (count < CALL_MAX_GROUPS)
            groups[count++] = as->groups[i];
        else if (as->groups[i] == call->object.group)
            groups[count - 1] = as->groups[i];
    }
    return count;
}

static void set_credentials(const struct call *call, struct rpc_context *rpc)
{
    const struct identity *as = call->as;
    uint32_t groups[CALL_MAX_GROUPS];
    uint32_t count = call_choose_groups(call, groups);

    rpc_set_auth(rpc, alloc_check(libnfs_authunix_create(CALL_MACHINE_NAME, as->uid, as->gid, count,
                                                         groups)));
}

bool call_queue(struct call *call, struct rpc_context *rpc,
                void (*callback)(struct rpc_context *rpc, int status, void *reply, void *owner),
                void *owner)
{
    nfs_fh3 handle = {{call->object.handle_size, (char *)call->object.handle}};
    READDIRPLUS3args plus = {handle, call->offset, {0}, LISTING_BYTES, LISTING_BYTES};
    READDIR3args plain = {handle, call->offset, {0}, LISTING_BYTES};
    LOOKUP3args lookup = {{handle, (char *)call->name}};
    ACCESS3args access = {handle, call->count};

    set_credentials(call, rpc);
    switch (call->procedure) {
    case CALL_FIND_MOUNT_PORT:
        return COMPAT_SEND(pmap2_getport, rpc, MOUNT_PROGRAM, MOUNT_V3, IPPROTO_TCP, callback,
                           owner);
    case CALL_FIND_NFS_PORT:
        return COMPAT_SEND(pmap2_getport, rpc, NFS_PROGRAM, NFS_V3, IPPROTO_TCP, callback, owner);
    case CALL_MOUNT:
        return COMPAT_SEND(mount3_mnt, rpc, callback, (char *)call->name, owner);
    case CALL_FSINFO:
        return COMPAT_SEND(nfs3_fsinfo, rpc, callback, &(FSINFO3args){handle}, owner);
    case CALL_GETATTR:
        return COMPAT_SEND(nfs3_getattr, rpc, callback, &(GETATTR3args){handle}, owner);
    case CALL_LOOKUP:
        return COMPAT_SEND(nfs3_lookup, rpc, callback, &lookup, owner);
    case CALL_ACCESS:
        return COMPAT_SEND(nfs3_access, rpc, callback, &access, owner);
    case CALL_READLINK:
        return COMPAT_SEND(nfs3_readlink, rpc, callback, &(READLINK3args){handle}, owner);
    case CALL_READDIRPLUS:
        memcpy(plus.cookieverf, call->verifier, sizeof call->verifier);
        return COMPAT_SEND(nfs3_readdirplus, rpc, callback, &plus, owner);
    case CALL_READDIR:
        memcpy(plain.cookieverf, call->verifier, sizeof call->verifier);
        return COMPAT_SEND(nfs3_readdir, rpc, callback, &plain, owner);
    case CALL_READ:
        break;
    }
    return false;
}

/* MOUNT and NFS use the same error numbers. */
static int to_errno(int status)
{
    switch (status) {
    case NFS3_OK:
        return 0;
    case NFS3ERR_PERM:
    case NFS3ERR_ACCES:
        return -EACCES;
    case NFS3ERR_NOENT:
        return -ENOENT;
    case NFS3ERR_NOTDIR:
        return -ENOTDIR;
    case NFS3ERR_ISDIR:
        return -EISDIR;
    case NFS3ERR_INVAL:
        return -EINVAL;
    case NFS3ERR_NAMETOOLONG:
        return -ENAMETOOLONG;
    case NFS3ERR_STALE:
    case NFS3ERR_BADHANDLE:
        return -ESTALE;
    case NFS3ERR_BAD_COOKIE:
        return -ESPIPE;
    case NFS3ERR_NOTSUPP:
        return -EOPNOTSUPP;
    case NFS3ERR_JUKEBOX:
        return -EAGAIN;
    default:
        return -EIO;
    }
}

static int64_t nanoseconds(nfstime3 time)
{
    return (int64_t)time.seconds * 1000000000 + time.nseconds;
}

static enum node_kind kind_of(ftype3 type)
{
    if (type == NF3REG)
        return NODE_FILE;
    if (type == NF3DIR)
        return NODE_DIRECTORY;
    return type == NF3LNK ? NODE_LINK : NODE_OTHER;
}

/* The attributes belong to the handle that came with them, or else to the call's object. */
static void describe(const struct call *call, const fattr3 *from, struct node *node)
{
    const struct source_file *object = node->file.handle_size ? &node->file : &call->object;
    const uint64_t file_system[] = {call->server, from->fsid};

    node->file_system = path_hash((const char *)file_system, sizeof file_system).high;
    node->kind = kind_of(from->type);
    node->unlinked = from->nlink == 0;
    node->file.group = from->gid;
    node->file.version = (struct file_version){
        .id.inode = from->fileid,
        .size = from->size,
        .mtime_ns = nanoseconds(from->mtime),
        .ctime_ns = nanoseconds(from->ctime),
    };
    node->file.attributes = (struct file_attributes){
        .device = node->file_system == call->mounted_file_system ? call->mounted_device
                                                                 : node->file_system,
        .atime_ns = nanoseconds(from->atime),
        .blocks = (from->used + 511) / 512,
        .block_size = 4096, /* NFS has no such attribute */
        .mode = (from->type == NF3REG ? S_IFREG : 0) | (from->mode & ALLPERMS),
        .uid = from->uid,
        .gid = from->gid,
        .links = from->nlink,
    };
    /* The fsid is left out: nfs-ganesha sometimes lists a file with an fsid of 0. */
    node_identify(node, call->server, object->handle, object->handle_size);
}

static void describe_if_sent(const struct call *call, const post_op_attr *from, struct node *node)
{
    if (from->attributes_follow)
        describe(call, &from->post_op_attr_u.attributes, node);
}

static int set_handle(struct node *node, const char *bytes, size_t size)
{
    if (!size || size > SOURCE_HANDLE_SIZE)
        return -EIO;
    memcpy(node->file.handle, bytes, size);
    node->file.handle_size = (uint8_t)size;
    return 0;
}

static int decode_mount(struct call *call, const mountres3_ok *reply)
{
    bool usable = reply->auth_flavors.auth_flavors_len == 0;

    for (size_t i = 0; i < reply->auth_flavors.auth_flavors_len; i++) {
        int flavor = reply->auth_flavors.auth_flavors_val[i];

        usable |= flavor == AUTH_UNIX || flavor == AUTH_NONE;
    }
    if (!usable)
        return -EPROTONOSUPPORT;
    return set_handle(&call->node, reply->fhandle.fhandle3_val, reply->fhandle.fhandle3_len);
}

static int decode_lookup(struct call *call, const LOOKUP3resok *reply)
{
    int status = set_handle(&call->node, reply->object.data.data_val, reply->object.data.data_len);

    describe_if_sent(call, &reply->obj_attributes, &call->node);
    return status;
}

static int decode_read(struct call *call, const READ3resok *reply)
{
    if (reply->count > call->count || reply->data.data_len != reply->count)
        return -EIO;
    call->value = reply->count;
    describe_if_sent(call, &reply->file_attributes, &call->node);
    return 0;
}

/* If a page is not the last, and its cookie has not changed, we would ask for it again for ever. */
static int end_page(struct call *call, uint64_t cookie, const char *verifier, bool at_end)
{
    if (!at_end && cookie == call->offset)
        return -EIO;
    call->offset = cookie;
    call->at_end = at_end;
    memcpy(call->verifier, verifier, sizeof call->verifier);
    return 0;
}

/* Entries are copied out before use, because libnfs does not align them. */
static int decode_readdirplus(struct call *call, const READDIRPLUS3resok *reply)
{
    entryplus3 entry = {.cookie = call->offset, .nextentry = reply->reply.entries};

    while (entry.nextentry) {
        memcpy(&entry, (const void *)entry.nextentry, sizeof entry);

        const nfs_fh3 *handle = &entry.name_handle.post_op_fh3_u.handle;
        struct node *node = listing_add(call->listing, entry.name);
        if (node && entry.name_handle.handle_follows &&
            set_handle(node, handle->data.data_val, handle->data.data_len) == 0)
            describe_if_sent(call, &entry.name_attributes, node);
    }
    return end_page(call, entry.cookie, reply->cookieverf, reply->reply.eof);
}

static int decode_readdir(struct call *call, const READDIR3resok *reply)
{
    entry3 entry = {.cookie = call->offset, .nextentry = reply->reply.entries};

    while (entry.nextentry) {
        memcpy(&entry, (const void *)entry.nextentry, sizeof entry);
        listing_add(call->listing, entry.name);
    }
    return end_page(call, entry.cookie, reply->cookieverf, reply->reply.eof);
}

#define RESULT(type) (&((type *)reply)->type##_u.resok)

static int decode_success(struct call *call, void *reply)
{
    switch (call->procedure) {
    case CALL_MOUNT:
        return decode_mount(call, &((mountres3 *)reply)->mountres3_u.mountinfo);
    case CALL_FSINFO:
        call->value = RESULT(FSINFO3res)->rtmax;
        return 0;
    case CALL_GETATTR:
        describe(call, &RESULT(GETATTR3res)->obj_attributes, &call->node);
        return 0;
    case CALL_LOOKUP:
        return decode_lookup(call, RESULT(LOOKUP3res));
    case CALL_ACCESS:
        call->value = RESULT(ACCESS3res)->access;
        return 0;
    case CALL_READLINK:
        call->text = alloc_string(RESULT(READLINK3res)->data);
        return 0;
    case CALL_READDIRPLUS:
        return decode_readdirplus(call, RESULT(READDIRPLUS3res));
    case CALL_READDIR:
        return decode_readdir(call, RESULT(READDIR3res));
    case CALL_READ:
        return decode_read(call, RESULT(READ3res));
    default:
        return -EIO;
    }
}

/* Every reply begins with one word: a port from the portmapper, and otherwise a status. */
void call_decode(struct call *call, void *reply)
{
    uint32_t first = *(uint32_t *)reply;

    if (call->procedure == CALL_FIND_MOUNT_PORT || call->procedure == CALL_FIND_NFS_PORT)
        call->value = first;
    else
        call->status = first ? to_errno((int)first) : decode_success(call, reply);
}
