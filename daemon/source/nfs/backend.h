/*
 * The back end that speaks NFSv3 itself. A server lets a READ by handle through on far less than
 * the right to read, so a find is a LOOKUP and an ACCESS, both as the requester.
 */
#pragma once

#include "daemon/source/nfs/client.h"

/* The arguments are nfs_client_new()'s. */
struct backend *nfs_backend_new(const struct nfs_context *context, const struct nfs_export *export,
                                const uint64_t *mounted_root, struct health *health);
