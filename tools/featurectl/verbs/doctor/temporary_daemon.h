/*
 * A daemon that lives only as long as one command. doctor uses it to count files when no daemon is
 * running, so that they are found by the same code, and with the same rules for links, as in a
 * warm. It gets no config file and no settings from the environment, so it has no pins and no disk
 * tier, and stores nothing.
 */
#pragma once

#include <sys/types.h>

/* Starts it, and sends all later requests of remote.h to it. Returns an exit status. */
int temporary_daemon_start(pid_t *daemon);

/* Call this even if the start failed. */
void temporary_daemon_stop(pid_t daemon);
