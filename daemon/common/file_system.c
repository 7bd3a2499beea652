#include "daemon/common/file_system.h"

#include <stdio.h>
#include <string.h>

static const char KERNEL_TYPES[] =
    " nfs nfs4 lustre gpfs ceph beegfs wekafs panfs pvfs2 cifs smb3 9p virtiofs ";

static const char FUSE_PROGRAMS[] =
    " alluxio-fuse blobfuse blobfuse2 ceph ceph-fuse daos gcsfuse geesefs glusterfs goofys hf3fs "
    "juicefs mfs mountpoint-s3 quobyte rclone s3fs seaweedfs sshfs ";

bool file_system_is_one_of(const char *type, const char *types)
{
    char word[32];

    return snprintf(word, sizeof word, " %s ", type) < (int)sizeof word && strstr(types, word);
}

/* A FUSE program gives its name as a subtype, as in "fuse.sshfs", or else as the origin. */
bool file_system_is_network(const char *type, const char *origin)
{
    static const char FUSE[] = "fuse.";

    if (strncmp(type, FUSE, strlen(FUSE)) == 0)
        return file_system_is_one_of(type + strlen(FUSE), FUSE_PROGRAMS);
    if (strcmp(type, "fuse") == 0)
        return file_system_is_one_of(origin, FUSE_PROGRAMS);
    return file_system_is_one_of(type, KERNEL_TYPES);
}
