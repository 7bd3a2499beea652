/*
 * One check of one folder against the source, as the folder's principal.
 *
 * A periodic check starts from the folder's stored directory (folder_tree.h), and obeys
 * `check_rate`. It checks the subfolders, and then the names. One listing confirms all that has not
 * changed; where a listing would cost more, one lookup confirms each. Access is not checked again,
 * because a chmod or chown changes the ctime.
 *
 * Any other check has someone waiting for it. It starts from the top, is not paced, and checks only
 * the names.
 *
 * In both kinds, a name that is not confirmed is then looked up from the top, with its access.
 */
#pragma once

#include "daemon/cache/catalog/folder.h"

struct folder_check_request {
    struct folder *folder; /* the caller holds a reference */
    bool is_periodic;
    bool skips_names;
    double timeout;

    /* The directory of this subfolder has changed. */
    void (*subfolder_changed)(struct folder_check_request *request, struct folder *subfolder);

    /* An answer has come that had to wait for `check_rate`. The catalog does not have it yet. */
    void (*delayed)(struct folder_check_request *request);

    /* Never inside the call. `status` is -EHOSTDOWN if something could not be checked. */
    void (*done)(struct folder_check_request *request, int status);
};

void folder_check_start(struct folder_check_request *request);

/* Whether a check that is not periodic would list the folder. */
bool folder_check_would_list(const struct folder *folder);

/* When the least recently checked thing in the folder was checked. */
double folder_checked_at(const struct folder *folder);
