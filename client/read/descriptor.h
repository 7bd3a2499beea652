/*
 * Real descriptors and stat() for cached files: fc_open_fd(), fc_stat() and fc_fstat().
 *
 * A small file that is mapped is copied into a memfd, with no request. For any other file we ask
 * the daemon. It sends a descriptor of the host's one copy if the file is large, and otherwise we
 * open the file as usual and copy it. Either way the memfd's name is a label (proto/label.h).
 */
#pragma once

#include "client/read/file.h"

/* Takes the flags of fc_open_fd() from the call. Returns an fd or a negative errno. */
int descriptor_open(struct name *name, struct call *call);
