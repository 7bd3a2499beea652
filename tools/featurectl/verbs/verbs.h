/* What each verb does. Each returns an exit status. */
#pragma once

#include "tools/featurectl/cli/command.h"

/* warm.c: the verbs that start a job */
int verb_warm(const struct command *command);
int verb_pin(const struct command *command);
int verb_verify(const struct command *command);

/* manage.c: the verbs that are one request */
int verb_cancel(const struct command *command);
int verb_unpin(const struct command *command);
int verb_evict(const struct command *command);
int verb_refresh(const struct command *command);
int verb_stop(const struct command *command);

/* status.c */
int verb_status(const struct command *command);
int verb_clients(const struct command *command);

/* Each of these is in the file or folder of its name. */
int verb_ls(const struct command *command);
int verb_info(const struct command *command);
int verb_doctor(const struct command *command);
int verb_run(const struct command *command);
