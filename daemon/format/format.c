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

enum {
    START_SIZE = 32 /* enough to know any format by */
};

static _Noreturn void refuse_unknown(struct parse *parse, const uint8_t *start, size_t size)
{
    static const char *const lookalikes[][2] = {
        {"\x89HDF\r\n", "HDF5"},
        {"\x1f\x8b\x08", "compressed with gzip"},
        {"version https://git-lfs", "a Git LFS pointer"},
    };

    for (size_t i = 0; i < sizeof lookalikes / sizeof *lookalikes; i++)
        if (size >= strlen(lookalikes[i][0]) &&
            memcmp(start, lookalikes[i][0], strlen(lookalikes[i][0])) == 0)
            parse_refuse(parse, "it is %s, which is served only as bytes", lookalikes[i][1]);
    parse_refuse(parse, "not an .npy, .npz, .safetensors, .pt or pickle (protocol 2 to 5) file");
}

static struct value *read_zip(struct parse *parse)
{
    struct zip zip = zip_open(parse);

    if (torch_recognise_zip(&zip)) {
        parse->format = TABLE_TORCH;
        return torch_read_zip(parse, &zip);
    }
    if (!npz_recognise(&zip))
        parse_refuse(parse, "a zip archive that is neither an .npz nor a .pt");
    parse->format = TABLE_NPZ;
    return npz_read(parse, &zip);
}

static struct value *read_pickle(struct parse *parse, const struct blob *file)
{
    struct pickle_stream stream = {.at = file->bytes, .end = file->bytes + file->size};

    parse->format = TABLE_PICKLE;
    struct value *root = pickle_read(parse, &stream);
    if (torch_recognise_legacy(root)) {
        parse->format = TABLE_TORCH;
        root = torch_read_legacy(parse, &stream);
    }
    parse->end = (uint64_t)(stream.at - file->bytes);
    return root;
}

static struct value *read_file(struct parse *parse, struct blob *file)
{
    if (!file->size)
        parse_refuse(parse, "the file is empty");

    size_t size = MIN(file->size, START_SIZE);
    const uint8_t *start = blob_read(parse, file, 0, size, "its start");

    if (npy_recognise(parse, file)) {
        parse->format = TABLE_NPY;
        return npy_read(parse, file);
    }
    /* This begins with a length, which can look like the start of a pickle. */
    if (safetensors_recognise(start, size)) {
        parse->format = TABLE_SAFETENSORS;
        return safetensors_read(parse);
    }
    if (zip_recognise(start, size))
        return read_zip(parse);
    if (pickle_recognise(start, size))
        return read_pickle(parse, file);
    refuse_unknown(parse, start, size);
}

static struct table *make_table(struct parse *parse)
{
    struct blob file = {.bytes = parse->input->bytes, .size = parse->input->size};
    struct value *root = read_file(parse, &file);
    bool bare = parse->format == TABLE_NPY && root->kind == TREE_ARRAY;

    value_survey(parse, root);
    keys_publish(parse, root);
    parse_await(parse);
    return builder_finish(parse, bare ? 0 : tree_write(parse, root));
}

static int attempt(struct parse *parse, struct table **table)
{
    if (setjmp(parse->stop))
        return parse->error.code;
    *table = make_table(parse);
    return 0;
}

int format_parse(const struct format_input *input, struct format_result *result)
{
    struct builder builder = {0};
    struct parse parse;

    *result = (struct format_result){0};
    parse_init(&parse, input);
    parse.builder = &builder;

    int status = attempt(&parse, &result->table);
    if (status == -EBADMSG) {
        result->table = builder_refusal(parse.format, parse.error.text);
        status = result->table ? 0 : -ENOMEM;
    } else if (status == -EAGAIN) {
        result->missing = parse.missing;
        result->missing_count = parse.missing_count;
        parse.missing = NULL;
    }
    free(builder.bytes);
    parse_release(&parse);
    return status;
}
