/* info. It builds a JSON description of each file, and prints the text for people from that. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "daemon/common/alloc.h"
#include "proto/units.h"
#include "tools/featurectl/base/field.h"
#include "tools/featurectl/base/layout.h"
#include "tools/featurectl/base/output.h"
#include "tools/featurectl/remote/file_tree.h"
#include "tools/featurectl/remote/remote.h"
#include "tools/featurectl/verbs/info/file_kinds.h"
#include "tools/featurectl/verbs/verbs.h"

enum {
    FILES_PER_FRAME = 256,
    MOST_KEY_WIDTH = 40,
    MOST_KINDS_SHOWN = 20,
    MOST_ARRAYS_SHOWN = 20, /* for each kind in a directory; a single file shows all */
};

/* Turns "<f2" into "float16". A type with no such name, such as a big-endian one, is unchanged. */
static json_t *dtype_name(const struct fc_array *array)
{
    static const char codes[] = "iufc";
    static const char *const names[] = {"int", "uint", "float", "complex"};
    const char *dtype = array->dtype;
    const char *code =
        (*dtype == '<' || *dtype == '|') && dtype[1] ? strchr(codes, dtype[1]) : NULL;

    if (code)
        return json_sprintf("%s%u", names[code - codes], 8 * array->item_size);
    return json_text(strcmp(dtype, "|b1") == 0 ? "bool" : dtype);
}

static int describe_arrays(const struct fc_file *file, json_t *arrays, struct fc_error *error)
{
    char **keys = NULL;
    int result = fc_keys(file, &keys, error);

    for (char **key = keys; !result && *key; key++) {
        struct fc_array array;

        result = fc_describe(file, *key, &array, error);
        if (result)
            break;

        json_t *shape = json_array();
        for (uint32_t axis = 0; axis < array.ndim; axis++)
            json_array_append_new(shape, json_integer(array.shape[axis]));
        json_array_append_new(arrays, json_pack("{so so so}", "key", json_text(*key), "dtype",
                                                dtype_name(&array), "shape", shape));
    }
    free(keys);
    return result;
}

/* Closes the file. `description` is set even if its arrays cannot be read. */
static int describe(struct fc_file *file, json_t **description, struct fc_error *error)
{
    *description = json_pack("{ss sI s[]}", "format", fc_format(file), "size",
                             (json_int_t)fc_size(file), "arrays");
    int result = describe_arrays(file, json_object_get(*description, "arrays"), error);

    fc_close(file);
    return result;
}

/* As Python prints a tuple, with "10..1525" for a length that varies. */
static char *shape_text(const json_t *shape)
{
    char *text;
    size_t size;
    FILE *stream = alloc_check(open_memstream(&text, &size));
    const json_t *length;
    size_t axis;

    json_array_foreach (shape, axis, length) {
        fputs(axis ? ", " : "", stream);
        if (json_is_array(length))
            fprintf(stream, "%lld..%lld", json_integer_value(json_array_get(length, 0)),
                    json_integer_value(json_array_get(length, 1)));
        else
            fprintf(stream, "%lld", json_integer_value(length));
    }
    fputs(json_array_size(shape) == 1 ? "," : "", stream);
    fclose(stream);
    return text;
}

/* A long key is never cut, because users copy it into their code. */
static void show_arrays(const json_t *arrays, size_t limit)
{
    const json_t *array;
    int column = 0;
    size_t i;

    json_array_foreach (arrays, i, array) {
        const char *key = field_text(array, "key");
        int width = layout_width(key, strlen(key));

        if (width && width + 2 > column && width <= MOST_KEY_WIDTH)
            column = width + 2;
    }
    json_array_foreach (arrays, i, array) {
        const char *key = field_text(array, "key");
        int pad = column - layout_width(key, strlen(key));

        if (i == limit) {
            output_line("  and %s", layout_count(json_array_size(arrays) - i, "other array").text);
            break;
        }
        char *shape = shape_text(json_object_get(array, "shape"));
        output_line("  %s%*s%-9s (%s)", key, pad < 0 ? 2 : pad, "", field_text(array, "dtype"),
                    shape);
        free(shape);
    }
}

static int show_file(const char *path, struct fc_file *file)
{
    json_auto_t *description = NULL;
    struct fc_error error;
    int result = describe(file, &description, &error);
    const json_t *arrays = json_object_get(description, "arrays");

    json_object_set_new(description, "path", json_text(path));
    output_document(description);
    if (result)
        return output_fail(EXIT_FAILED, "%s", error.text);
    output_line("%s: %s, %s, %s", strrchr(path, '/') + 1, field_text(description, "format"),
                units_size(field_count(description, "size")).text,
                layout_count(json_array_size(arrays), "array").text);
    show_arrays(arrays, SIZE_MAX);
    return EXIT_DONE;
}

struct inventory {
    struct string_list paths;
    struct file_kinds *file_kinds;
    json_t *result;
};

static void add_path(void *context, const char *path, const struct fc_entry *entry)
{
    string_list_add(context, path);
}

/*
 * A file in an unknown format is broken only if it has one of these extensions. So a README is
 * fine, but an .npy that is full of zeros is broken.
 */
static bool has_array_extension(const char *path)
{
    static const char *const extensions[] = {".npy", ".npz", ".safetensors", ".pkl",
                                             ".pt",  ".pth", ".pickle"};

    for (size_t i = 0; i < sizeof extensions / sizeof *extensions; i++)
        if (strcasecmp(file_kinds_extension(path), extensions[i]) == 0)
            return true;
    return false;
}

static void add_file(void *context, size_t index, struct fc_file *file,
                     const struct fc_error *failure)
{
    struct inventory *inventory = context;
    const char *path = inventory->paths.items[index];
    json_auto_t *description = NULL;
    struct fc_error error;

    if (index % FILES_PER_FRAME == 0 && isatty(STDERR_FILENO))
        output_transient(layout_format("Read %s of %s", layout_number(index).text,
                                       layout_count(inventory->paths.count, "file").text)
                             .text);
    if (file && describe(file, &description, &error) &&
        (has_array_extension(path) || strcmp(field_text(description, "format"), "unknown") != 0))
        failure = &error;
    if (failure)
        output_fail_file(inventory->result, path, failure->code, failure->text);
    else
        file_kinds_add(inventory->file_kinds, path, description);
}

static const char *beneath(const char *root, const char *path)
{
    size_t length = strlen(root);

    return length > 1 && strncmp(path, root, length) == 0 ? path + length + 1 : path;
}

static void show_kind(const char *root, const json_t *kind)
{
    const json_t *unlike = json_object_get(kind, "unlike");
    const char *format = field_text(kind, "format");
    struct piece amount = layout_amount(field_count(kind, "files"), field_count(kind, "bytes"));
    const json_t *path;
    size_t i;

    if (strcmp(format, "unknown") == 0)
        format = "no arrays";
    output_gap();
    if (unlike)
        output_line("%s, %s, unlike the rest", amount.text, format);
    else
        output_line("%s, %s%s%s", amount.text, format,
                    field_count(kind, "files") > 1 ? ", such as " : ": ",
                    beneath(root, field_text(kind, "example")));
    show_arrays(json_object_get(kind, "arrays"), MOST_ARRAYS_SHOWN);
    json_array_foreach (unlike, i, path)
        output_line("  - %s", beneath(root, json_string_value(path)));
}

static void show_kinds(const char *root, const json_t *result)
{
    const json_t *kinds = json_object_get(result, "kinds");
    const json_t *kind;
    size_t usual = 0;
    size_t i;

    output_line("%s: %s", root, layout_count(field_count(result, "files"), "file").text);
    json_array_foreach (kinds, i, kind)
        if (json_object_get(kind, "unlike") || ++usual <= MOST_KINDS_SHOWN)
            show_kind(root, kind);
    if (usual > MOST_KINDS_SHOWN || field_count(result, "failed"))
        output_gap();
    if (usual > MOST_KINDS_SHOWN)
        output_line("And %s, which --json lists.",
                    layout_count(usual - MOST_KINDS_SHOWN, "other kind").text);
    if (field_count(result, "failed"))
        output_line("%s broken or unreadable.",
                    layout_count(field_count(result, "failed"), "file").text);
}

static int show_directory(const char *root)
{
    json_auto_t *result =
        json_pack("{so si s[]}", "path", json_text(root), "failed", 0, "failures");
    struct inventory inventory = {.file_kinds = file_kinds_new(), .result = result};
    struct file_tree tree = {add_path, &inventory.paths, .skips_hidden = true, .result = result};
    struct fc_error error;
    int status;

    file_tree_visit(&tree, root);
    if (fc_open_many((const char *const *)inventory.paths.items, inventory.paths.count, FC_NO_START,
                     add_file, &inventory, &error)) {
        status = output_fail(remote_exit_status(error.code), "%s", error.text);
    } else {
        field_add(result, "files", inventory.paths.count);
        json_object_set_new(result, "kinds", file_kinds_to_json(inventory.file_kinds));
        output_document(result);
        output_transient("");
        show_kinds(root, result);
        status = field_count(result, "failed") ? EXIT_FAILED : EXIT_DONE;
    }
    file_kinds_free(inventory.file_kinds);
    string_list_clear(&inventory.paths);
    return status;
}

int verb_info(const struct command *command)
{
    json_auto_t *reply = NULL;
    struct string_list absolute = {0};
    struct fc_file *file;
    struct fc_error error;

    /* Check for a daemon first, because fc_open() would wait for one. */
    int status = remote_status(&reply);
    if (status)
        return status;

    path_list_add(&absolute, command->operands.items[0]);
    int result = fc_open(absolute.items[0], FC_NO_START, &file, &error);
    if (result == -EISDIR)
        status = show_directory(absolute.items[0]);
    else if (result)
        status = output_fail(remote_exit_status(result), "%s", error.text);
    else
        status = show_file(absolute.items[0], file);
    string_list_clear(&absolute);
    return status;
}
