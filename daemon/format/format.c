#include "daemon/format/format.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/format/builder.h"
#include "daemon/format/keys.h"
#include "daemon/format/npy.h"
#include "daemon/format/npz.h"
#include "daemon/format/safetensors.h"
#include "daemon/format/torch.h"
#include "daemon/format/tree.h"

/* How much of a file's start is needed to recognise any format. */
enum { START_SIZE = 32 };

static struct value *read_zip(struct parser *parser, struct blob *file);
static struct value *read_pickle(struct parser *parser, struct blob *file);

/*
 * The first row that recognises a file reads it. safetensors must come before pickle, because it
 * begins with a length, and that can look like the start of a pickle.
 */
static const struct file_format {
    enum table_format id;
    bool (*recognise)(const uint8_t *start, size_t size);
    struct value *(*read)(struct parser *parser, struct blob *file);
} file_formats[] = {
    {TABLE_NPY, npy_recognise, npy_read},
    {TABLE_SAFETENSORS, safetensors_recognise, safetensors_read},
    {TABLE_UNKNOWN, zip_recognise, read_zip}, /* `zip_formats` gives the id */
    {TABLE_PICKLE, pickle_recognise, read_pickle},
};

/* The formats that are zip archives. They are recognised by the names of their members. */
static const struct zip_format {
    enum table_format id;
    bool (*recognise)(const struct zip *zip);
    struct value *(*read)(struct parser *parser, struct zip *zip);
} zip_formats[] = {
    {TABLE_TORCH, torch_recognise_zip, torch_read_zip},
    {TABLE_NPZ, npz_recognise, npz_read},
};

static _Noreturn void refuse_unknown(struct parser *parser, const uint8_t *start, size_t size)
{
    static const char *const lookalikes[][2] = {
        {"\x89HDF\r\n", "HDF5"},
        {"\x1f\x8b\x08", "compressed with gzip"},
        {"version https://git-lfs", "a Git LFS pointer"},
    };

    for (size_t i = 0; i < sizeof lookalikes / sizeof *lookalikes; i++)
        if (size >= strlen(lookalikes[i][0]) &&
            memcmp(start, lookalikes[i][0], strlen(lookalikes[i][0])) == 0)
            parser_refuse(parser, "it is %s, which is served only as bytes", lookalikes[i][1]);
    parser_refuse(parser, "not an .npy, .npz, .safetensors, .pt or pickle (protocol 2 to 5) file");
}

static struct value *read_zip(struct parser *parser, struct blob *file)
{
    struct zip zip = zip_open(parser);

    for (size_t i = 0; i < sizeof zip_formats / sizeof *zip_formats; i++) {
        const struct zip_format *format = &zip_formats[i];

        if (format->recognise(&zip)) {
            parser->format = format->id;
            return format->read(parser, &zip);
        }
    }
    parser_refuse(parser, "a zip archive that is neither an .npz nor a .pt");
}

/* A .pt in PyTorch's legacy format is a series of pickles, and the first one identifies it. */
static struct value *read_pickle(struct parser *parser, struct blob *file)
{
    struct pickle_stream stream = {.at = file->bytes, .end = file->bytes + file->size};
    struct value *root = pickle_read(parser, &stream);

    if (torch_recognise_legacy(root)) {
        parser->format = TABLE_TORCH;
        root = torch_read_legacy(parser, &stream);
    }
    parser->end = (uint64_t)(stream.at - file->bytes);
    return root;
}

static struct value *read_file(struct parser *parser, struct blob *file)
{
    if (!file->size)
        parser_refuse(parser, "the file is empty");

    size_t size = MIN(file->size, START_SIZE);
    const uint8_t *start = blob_read(parser, file, 0, size, "its start");

    for (size_t i = 0; i < sizeof file_formats / sizeof *file_formats; i++) {
        const struct file_format *format = &file_formats[i];

        if (format->recognise(start, size)) {
            parser->format = format->id;
            return format->read(parser, file);
        }
    }
    refuse_unknown(parser, start, size);
}

static struct table *make_table(struct parser *parser)
{
    struct blob file = {.bytes = parser->input->bytes, .size = parser->input->size};
    struct value *root = read_file(parser, &file);
    bool bare = parser->format == TABLE_NPY && root->kind == TREE_ARRAY;

    value_validate(parser, root);
    keys_publish(parser, root);
    parser_stop_if_missing(parser);
    return builder_finish(parser, bare ? 0 : tree_write(parser, root));
}

static int attempt(struct parser *parser, struct table **table)
{
    if (setjmp(parser->stop))
        return parser->error.code;
    *table = make_table(parser);
    return 0;
}

int format_parse(const struct format_input *input, struct format_result *result)
{
    struct builder builder = {0};
    struct parser parser;

    *result = (struct format_result){0};
    parser_init(&parser, input);
    parser.builder = &builder;

    int status = attempt(&parser, &result->table);
    if (status == -EBADMSG) {
        result->table = builder_refusal(parser.format, parser.error.text);
        status = result->table ? 0 : -ENOMEM;
    } else if (status == -EAGAIN) {
        result->missing = parser.missing;
        result->missing_count = parser.missing_count;
        parser.missing = NULL;
    }
    free(builder.bytes);
    parser_release(&parser);
    return status;
}
