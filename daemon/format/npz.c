#include "daemon/format/npz.h"

#include <string.h>

#include "daemon/format/builder.h"
#include "daemon/format/npy.h"

#define SUFFIX ".npy"

static bool has_suffix(const char *name)
{
    const char *dot = strrchr(name, '.');

    return dot && strcmp(dot, SUFFIX) == 0;
}

bool npz_recognise(const struct zip *zip)
{
    for (size_t i = 0; i < zip->count; i++)
        if (has_suffix(zip->members[i].name))
            return true;
    return zip->count == 0;
}

static struct value *key_of(struct parser *parser, const struct zip_member *member,
                            struct hash_table *taken)
{
    size_t size = strlen(member->name);

    for (size_t i = 0; i < size && !member->name_is_utf8; i++)
        if (member->name[i] & 0x80)
            parser_refuse(parser, "the name of the member %.200s is not marked as UTF-8",
                          member->name);

    /*
     * NumPy's NpzFile also accepts a member's full name as a key, and lists a repeated name twice.
     */
    if (has_suffix(member->name))
        size -= strlen(SUFFIX);
    if (!member->name[size] || hash_table_entry(parser, taken, member->name, size)->number++)
        parser->tree_flags |= TREE_INEXACT;
    return value_str(parser, member->name, size);
}

struct value *npz_read(struct parser *parser, struct zip *zip)
{
    struct value *members = value_new(parser, TREE_DICT);
    struct hash_table taken = {0};

    zip_locate(parser, zip);
    for (size_t i = 0; i < zip->count; i++) {
        struct blob *blob = zip->members[i].deflated ? NULL : zip_extract(parser, &zip->members[i]);

        if (blob && npy_recognise_blob(parser, blob))
            npy_want_header(parser, blob);
    }
    parser_stop_if_missing(parser);

    for (size_t i = 0; i < zip->count; i++) {
        struct value *key = key_of(parser, &zip->members[i], &taken);
        struct blob *blob = zip_extract(parser, &zip->members[i]);

        value_set(parser, members, key,
                  npy_recognise_blob(parser, blob) ? npy_read(parser, blob)
                                                   : value_blob(parser, TREE_BYTES, *blob));
    }
    zip_verify(parser, zip);
    return members;
}
