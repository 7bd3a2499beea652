#include "daemon/format/zip.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>

#define ZLIB_CONST
#include <zlib.h>

#include "daemon/format/builder.h"

#define LOCAL_MAGIC "PK\3\4"
#define ENTRY_MAGIC "PK\1\2"
#define END_MAGIC "PK\5\6"
#define END64_MAGIC "PK\6\6"
#define LOCATOR_MAGIC "PK\6\7"

enum {
    MAGIC_SIZE = 4,
    LOCAL_SIZE = 30,
    ENTRY_SIZE = 46,
    END_SIZE = 22,
    END64_SIZE = 56,
    LOCATOR_SIZE = 20,

    FLAG_ENCRYPTED = 1 << 0,
    FLAG_UTF8 = 1 << 11,
    METHOD_STORED = 0,
    METHOD_DEFLATED = 8,
    EXTRA_ZIP64 = 1,

    START_SIZE = 256, /* of a member: enough to recognise it, and for a usual .npy header */
    USUAL_EXTRA_SIZE = 256,
};

static bool has_magic(const uint8_t *bytes, const char *magic)
{
    return memcmp(bytes, magic, MAGIC_SIZE) == 0;
}

bool zip_recognise(const uint8_t *start, size_t size)
{
    return size >= MAGIC_SIZE && (has_magic(start, LOCAL_MAGIC) || has_magic(start, END_MAGIC));
}

static _Noreturn void refuse_directory(struct parser *parser)
{
    parser_refuse(parser, "damaged: the zip archive's directory is not valid");
}

static struct format_range find_directory(struct parser *parser)
{
    /* The end record is followed only by a comment. */
    uint64_t size = MIN(parser->input->size, END64_SIZE + LOCATOR_SIZE + END_SIZE + UINT16_MAX);
    uint64_t base = parser->input->size - size;
    const uint8_t *tail = parser_require(parser, base, size, "the zip archive");
    int64_t at = (int64_t)size - END_SIZE;

    while (at >= 0 && !has_magic(tail + at, END_MAGIC))
        at--;
    if (at < 0)
        parser_refuse(parser, "truncated: the zip archive has no directory at its end");

    struct format_range directory = {little_endian(tail + at + 16, 4),
                                     little_endian(tail + at + 12, 4)};
    if (at >= END64_SIZE + LOCATOR_SIZE && has_magic(tail + at - LOCATOR_SIZE, LOCATOR_MAGIC)) {
        at -= END64_SIZE + LOCATOR_SIZE;
        if (!has_magic(tail + at, END64_MAGIC))
            refuse_directory(parser);
        directory = (struct format_range){little_endian(tail + at + 48, 8),
                                          little_endian(tail + at + 40, 8)};
    }

    uint64_t end = base + (uint64_t)at;
    if (directory.length > end || directory.offset != end - directory.length)
        refuse_directory(parser);
    return directory;
}

/* The zip64 field has, in this order, each of these that did not fit in 32 bits. */
static void read_zip64(struct parser *parser, struct zip_member *member, const uint8_t *field,
                       size_t size)
{
    uint64_t *numbers[] = {&member->size, &member->packed_size, &member->header_offset};

    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        if (*numbers[i] != UINT32_MAX)
            continue;
        if (size < 8)
            refuse_directory(parser);
        *numbers[i] = little_endian(field, 8);
        field += 8;
        size -= 8;
    }
}

static void read_extras(struct parser *parser, struct zip_member *member, const uint8_t *extras,
                        size_t left)
{
    while (left >= 4) {
        size_t size = little_endian(extras + 2, 2);

        if (size > left - 4)
            refuse_directory(parser);
        if (little_endian(extras, 2) == EXTRA_ZIP64)
            read_zip64(parser, member, extras + 4, size);
        extras += 4 + size;
        left -= 4 + size;
    }
}

/* Returns the size of the entry. */
static size_t read_entry(struct parser *parser, struct zip_member *member, const uint8_t *entry,
                         uint64_t left)
{
    if (left < ENTRY_SIZE || !has_magic(entry, ENTRY_MAGIC))
        refuse_directory(parser);

    unsigned flags = (unsigned)little_endian(entry + 8, 2);
    unsigned method = (unsigned)little_endian(entry + 10, 2);
    size_t name_size = little_endian(entry + 28, 2);
    size_t extras_size = little_endian(entry + 30, 2);
    size_t size = ENTRY_SIZE + name_size + extras_size + little_endian(entry + 32, 2);
    if (size > left || memchr(entry + ENTRY_SIZE, 0, name_size))
        refuse_directory(parser);

    *member = (struct zip_member){
        .name = memcpy(parser_alloc(parser, name_size + 1), entry + ENTRY_SIZE, name_size),
        .name_is_utf8 = flags & FLAG_UTF8,
        .deflated = method == METHOD_DEFLATED,
        .crc = (uint32_t)little_endian(entry + 16, 4),
        .packed_size = little_endian(entry + 20, 4),
        .size = little_endian(entry + 24, 4),
        .header_offset = little_endian(entry + 42, 4),
    };
    read_extras(parser, member, entry + ENTRY_SIZE + name_size, extras_size);

    if (flags & FLAG_ENCRYPTED)
        parser_refuse(parser, "the member %.200s is encrypted", member->name);
    if (method != METHOD_STORED && method != METHOD_DEFLATED)
        parser_refuse(parser, "the member %.200s is compressed by method %u; only deflate is read",
                      member->name, method);
    if (!member->deflated && member->size != member->packed_size)
        refuse_directory(parser);
    return size;
}

struct zip zip_open(struct parser *parser)
{
    struct format_range directory = find_directory(parser);
    const uint8_t *entries = parser_require(parser, directory.offset, directory.length, "a zip");
    struct zip zip = {0};
    uint32_t capacity = 0;
    uint64_t room = directory.offset;

    for (uint64_t at = 0; at < directory.length; zip.count++) {
        zip.members =
            parser_grow(parser, zip.members, &capacity, zip.count + 1, sizeof *zip.members);
        at += read_entry(parser, &zip.members[zip.count], entries + at, directory.length - at);

        /*
         * The members must fit in the file. If they overlapped, we could inflate the same bytes
         * many times.
         */
        if (zip.members[zip.count].packed_size > room)
            refuse_directory(parser);
        room -= zip.members[zip.count].packed_size;
    }
    return zip;
}

static void locate(struct parser *parser, struct zip_member *member)
{
    size_t name_size = strlen(member->name);
    const uint8_t *header =
        parser_require(parser, member->header_offset, LOCAL_SIZE + name_size, "a member's header");

    if (!has_magic(header, LOCAL_MAGIC) || little_endian(header + 26, 2) != name_size ||
        memcmp(header + LOCAL_SIZE, member->name, name_size) != 0)
        parser_refuse(parser, "damaged: the member %.200s is not where the directory says",
                      member->name);

    member->offset = member->header_offset + LOCAL_SIZE + name_size + little_endian(header + 28, 2);
    if (member->offset > parser->input->size ||
        member->packed_size > parser->input->size - member->offset)
        parser_refuse(parser, "truncated: the file ends inside the member %.200s", member->name);
    parser_want(parser, member->offset,
                member->deflated ? member->packed_size : MIN(member->size, START_SIZE));
}

void zip_locate(struct parser *parser, struct zip *zip)
{
    uint64_t inflated = 0;

    for (size_t i = 0; i < zip->count; i++) {
        const struct zip_member *member = &zip->members[i];

        if (member->deflated) {
            builder_check_growth(parser, member->size);
            inflated += member->size;
            builder_check_growth(parser, inflated);
        }
        parser_want(parser, member->header_offset,
                    LOCAL_SIZE + strlen(member->name) + USUAL_EXTRA_SIZE + START_SIZE);
    }
    parser_stop_if_missing(parser);

    for (size_t i = 0; i < zip->count; i++)
        locate(parser, &zip->members[i]);
    parser_stop_if_missing(parser);
}

/* Returns Z_STREAM_END if `in` inflates to exactly `out_size` bytes. */
static int inflate_exactly(const uint8_t *in, uint64_t in_size, uint8_t *out, uint64_t out_size)
{
    z_stream stream = {.next_in = in, .next_out = out};
    int status = inflateInit2(&stream, -MAX_WBITS);

    while (status == Z_OK) {
        stream.avail_in = (uInt)MIN(in_size - stream.total_in, UINT_MAX);
        stream.avail_out = (uInt)MIN(out_size - stream.total_out, UINT_MAX);
        status = inflate(&stream, Z_NO_FLUSH);
    }
    inflateEnd(&stream);
    return status == Z_STREAM_END && stream.total_out != out_size ? Z_DATA_ERROR : status;
}

struct blob *zip_extract(struct parser *parser, const struct zip_member *member)
{
    struct blob *blob = parser_alloc(parser, sizeof *blob);
    const uint8_t *packed = parser->input->bytes + member->offset;

    blob->size = member->size;
    if (!member->deflated) {
        blob->bytes = packed;
        return blob;
    }

    blob->table_offset = builder_reserve(parser, member->size, BUILDER_ARRAY_ALIGNMENT);
    uint8_t *out = parser->builder->bytes + blob->table_offset;
    int status = inflate_exactly(packed, member->packed_size, out, member->size);
    if (status == Z_MEM_ERROR)
        parser_stop(parser, -ENOMEM);
    if (status != Z_STREAM_END || crc32_z(0, out, member->size) != member->crc)
        parser_refuse(parser,
                      "damaged: the member %.200s does not inflate to its size and checksum",
                      member->name);
    return blob;
}

void zip_verify(struct parser *parser, const struct zip *zip)
{
    if (parser_present(parser, 0) < parser->input->size)
        return;
    for (size_t i = 0; i < zip->count; i++) {
        const struct zip_member *member = &zip->members[i];

        if (!member->deflated &&
            crc32_z(0, parser->input->bytes + member->offset, member->size) != member->crc)
            parser_refuse(parser, "damaged: the member %.200s fails its checksum", member->name);
    }
}
