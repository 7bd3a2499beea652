/*
 * The back end that speaks NFSv3 itself. A server lets a READ by handle through on far less than
 * the right to read, so a find is a LOOKUP and an ACCESS, both as the requester.
 */
#pragma once

#include "daemon/common/source_spec.h"
#include "daemon/source/backend.h"
#include "daemon/source/health.h"
#include "daemon/source/nfs/context.h"

/* The arguments are nfs_client_new()'s. */
struct backend *nfs_backend_new(struct nfs_context *context, const struct nfs_export *export,
                                const uint64_t *mounted_root, struct health *health);
