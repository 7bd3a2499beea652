/*
 * Who may map a shelf. An fd gives the whole segment, later appends too, so an open shelf goes only
 * to its owner. Another principal is granted it once it is closed and has no dead record, and the
 * source has let them read every file on it. Until then they get their rows by copy.
 */
#pragma once

#include "daemon/cache/shelf.h"
#include "daemon/cache/waiter.h"

bool share_allows(const struct shelf *shelf, const struct principal *principal);

/*
 * Takes the next step towards a grant. Returns false if there is none to take for now; otherwise
 * `waiter` is woken after it, and should look at its file again.
 */
bool share_request(struct shelf *shelf, struct principal *principal, struct waiter *waiter);

void share_revoke(struct shelf *shelf, const struct principal *principal);
void share_revoke_all(struct shelf *shelf);
