/*
 * A result is a file whose bytes a client's decoder made from one version of a source file. It
 * belongs to one uid, and with `result-scope namespace` to one mount namespace too.
 *
 * It has no names of its own. It is found and published through the names of its source, so the
 * source's checks for access and freshness cover it, and it is dropped when the source is. Its
 * bytes cannot be fetched again: once they are neither in RAM nor on disk, the result is lost.
 *
 * Its version is made of hashes, so that a copy on the disk tier can be found and checked:
 *
 *   id         the uid, and a hash of the source's id, the tag and the namespace
 *   mtime_ns   a hash of the source's version and the namespace
 *   ctime_ns   a hash of its bytes, because a decoder may give different bytes the next time
 */
#pragma once

#include "daemon/cache/catalog/file_access.h"
#include "daemon/cache/catalog/name.h"

struct upload;

struct result {
    struct file *file;
    struct file *source; /* NULL once dropped */
    struct list in_source;
    uid_t uid;
    uint64_t scope;
    struct upload *upload; /* borrowed: its bytes, while it is being stored */
    char tag[];
};

/* What tells a principal's results from others of the same uid: its mount namespace, or 0. */
static inline uint64_t result_scope_of(const struct principal *principal)
{
    return principal->catalog->settings->isolates_results ? principal->view_id : 0;
}

/* Fails if results are kept within a namespace, and this principal's is not known. */
int result_check_scope(const struct principal *principal, const char **reason);

static inline bool result_belongs_to(const struct result *result, const struct principal *principal)
{
    return result->uid == principal->identity.uid && result->scope == result_scope_of(principal);
}

struct file_id result_id(const struct file *source, const struct principal *owner, const char *tag);

/* False for the id of a table on the disk tier, whose path is that of its result. */
bool result_id_is_valid(const struct file_id *id);

static inline uid_t result_id_uid(const struct file_id *id)
{
    return (uid_t)id->volume;
}

struct file_version result_version(const struct file *source, const struct principal *owner,
                                   const char *tag, uint64_t size, uint64_t checksum);

/* The result in the catalog, which may be lost, or NULL. */
struct file *result_find(const struct file *source, const struct principal *owner, const char *tag);

/*
 * The result if its bytes can be read, and otherwise NULL. It adds a result that is only on the
 * disk tier to the catalog, and drops one that is lost.
 */
struct file *result_open(const struct file_access *source, const char *tag);

/* Replaces any result that has this id. It joins `dataset`, or one of its own choice if NULL. */
struct file *result_new(const struct file_access *source, const char *tag,
                        const struct file_version *version, struct dataset *dataset);

bool result_is_lost(const struct file *file);
void result_drop_if_lost(struct file *file);

/* Its path is a result_path. */
struct file_access result_access(const struct file_access *source, struct file *file);

/* Whether the file is a result of a decoder of that name, and the principal may manage it. */
bool result_is_from(const struct file *file, const char *decoder, const struct principal *manager);

/* A name of the result's source, as its owner spells it, or NULL. It is `preferred`'s if possible.
 */
const struct name *result_source_name(const struct file *file, const struct principal *preferred);
