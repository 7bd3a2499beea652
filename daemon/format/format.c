#include "daemon/format/format.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/format/builder.h"
#include "daemon/format/foreign.h"
#include "daemon/format/keys.h"
#include "daemon/format/npy.h"
#include "daemon/format/npz.h"
#include "daemon/format/pickle_start.h"
#include "daemon/format/safetensors.h"
#include "daemon/format/torch.h"
#include "daemon/format/tree.h"
#include "proto/text.h"

/* How much of a file's start is needed to recognise any format. */
enum { START_SIZE = 512 };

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
    {TABLE_PICKLE, pickle_start_recognise, read_pickle},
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

static const struct file_format *recognise(const uint8_t *start, size_t size)
{
    for (size_t i = 0; i < sizeof file_formats / sizeof *file_formats; i++)
        if (file_formats[i].recognise(start, size))
            return &file_formats[i];
    return NULL;
}

static _Noreturn void refuse_foreign(struct parser *parser, const char *name, const char *otherwise)
{
    if (name)
        parser_refuse(parser, "it is %s, which is served only as bytes", name);
    parser_refuse(parser, "%s", otherwise);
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
    refuse_foreign(parser, foreign_zip_name(&zip),
                   "a zip archive that is neither an .npz nor a .pt");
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
    const struct file_format *format = recognise(start, size);

    if (!format)
        refuse_foreign(parser, foreign_name(start, size),
                       "not an .npy, .npz, .safetensors, .pt or pickle file");
    parser->format = format->id;
    return format->read(parser, file);
}

/* Says what is hidden, why the parse stopped, or both. False if memory runs out. */
static bool write_refusal(const struct parser *parser, char text[ERROR_TEXT_SIZE])
{
    char causes[2 * ERROR_TEXT_SIZE];

    snprintf(causes, sizeof causes, "%s%s%s", parser->hidden ? parser->hidden : "",
             parser->hidden && *parser->error.text ? "; " : "", parser->error.text);

    char *shown = text_escape(causes, TEXT_FOR_TERMINAL); /* it may quote the file */
    if (!shown)
        return false;
    snprintf(text, ERROR_TEXT_SIZE, "%s; to use a reader of your own, pass decode=", shown);
    free(shown);
    return true;
}

static struct table *make_table(struct parser *parser)
{
    struct blob file = {.bytes = parser->input->bytes, .size = parser->input->size};
    struct value *root = read_file(parser, &file);
    bool bare = parser->format == TABLE_NPY && root->kind == TREE_ARRAY;

    value_validate(parser, root);
    keys_publish(parser, root);
    parser_stop_if_missing(parser);
    if (!parser->hidden)
        return builder_finish(parser, bare ? 0 : tree_write(parser, root), NULL);

    char refusal[ERROR_TEXT_SIZE];
    if (!write_refusal(parser, refusal))
        parser_stop(parser, -ENOMEM);
    return builder_finish(parser, 0, refusal);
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
        char refusal[ERROR_TEXT_SIZE];

        if (write_refusal(&parser, refusal))
            result->table = builder_refusal(parser.format, refusal);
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

bool format_refusal_is_outdated(const struct table *table, const uint8_t *bytes, uint64_t size)
{
    static const char truncated[] = "truncated";

    return table->refusal && table_trailer(table).version < TABLE_VERSION &&
           strncmp(table_at(table, table->refusal), truncated, strlen(truncated)) != 0 &&
           recognise(bytes, MIN(size, START_SIZE));
}
