/*
 * The back end that sends NFSv3 calls itself. A server may allow a READ by handle even if the user
 * has no permission to read that file. So each find is a LOOKUP and then an ACCESS, both with the
 * requester's credentials.
 */
#pragma once

#include "daemon/common/source_spec.h"
#include "daemon/source/backend.h"
#include "daemon/source/health.h"
#include "daemon/source/nfs/context.h"

/* See nfs_client_new() for the arguments. */
struct backend *nfs_backend_new(struct nfs_context *context, const struct nfs_export *export,
                                const struct source_file *mounted_root, struct health *health);
