/* Whether a file may enter RAM. Both functions evict other files, if that makes enough room. */
#pragma once

#include "daemon/cache/fill/room.h"

/* Why a file is being cached. If there are several reasons, the last in this list counts. */
enum fill_reason {
    FILL_FOR_MISS,
    FILL_FOR_WARM,
    FILL_FOR_REPACK,
};

enum admission {
    ADMIT_NOW,
    ADMIT_LATER, /* memory may be freed soon: ask again */
    ADMIT_NEVER,
};

/* Before the file is fetched. */
enum admission admission_make_room_for_file(struct room *room, const struct file *file,
                                            enum fill_reason reason);

/* After it is parsed, for the `bytes` that its table needs. */
enum admission admission_make_room_for_table(struct room *room, const struct file *file,
                                             uint64_t bytes, enum fill_reason reason);
