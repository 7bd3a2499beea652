/*
 * Without --any-reader, nothing tells us when native code opens a file. So we look in /proc now and
 * then at the files that the command's processes have open. A brief open is often not seen.
 */
#pragma once

#include "tools/featurectl/verbs/run/child.h"

/* Counts those that are open for reading under the roots. The context is the run's record. */
child_watcher open_files_sample;
