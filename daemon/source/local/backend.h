/*
 * The back end that reads one mount through the kernel, as the requester. Each query becomes an
 * blocking with its own copy of the question, so that it can be left behind if the mount hangs.
 */
#pragma once

#include "daemon/source/backend.h"
#include "daemon/source/health.h"

/* `remote` is for anything but a local disk or RAM: calls are slow there, and may never return. */
struct backend *local_backend_new(struct inbox *inbox, bool remote, struct health *health);
