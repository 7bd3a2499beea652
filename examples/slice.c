/*
 * Prints the layout of some rows of an array, and their first element's bytes.
 *
 *   cc slice.c $(pkg-config --cflags --libs featurecache) -o slice
 *   ./slice /data/w2v/clip.npy 100 115
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <featurecache.h>

static void print_slice(const struct fc_slice *slice)
{
    const struct fc_array *array = &slice->array;
    const unsigned char *first = slice->data;
    int64_t elements = 1;

    printf("%s (", array->dtype);
    for (uint32_t i = 0; i < array->ndim; i++) {
        printf("%s%" PRId64, i ? ", " : "", array->shape[i]);
        elements *= array->shape[i];
    }
    printf(") %s ", slice->copy ? "copied" : "shared");
    for (uint32_t i = 0; elements && i < array->item_size; i++)
        printf("%02x", first[i]);
    printf("\n");
}

int main(int argc, char **argv)
{
    if (argc != 4 && argc != 5) {
        fprintf(stderr, "usage: slice PATH START STOP [KEY]\n");
        return 2;
    }

    int64_t start = strtoll(argv[2], NULL, 10);
    int64_t stop = strtoll(argv[3], NULL, 10);
    const char *key = argv[4];
    struct fc_error error;
    struct fc_file *file;
    struct fc_slice slice;

    if (fc_open(argv[1], 0, &file, &error) < 0 ||
        fc_slice(file, key, start, stop, &slice, &error) < 0) {
        fprintf(stderr, "slice: %s\n", error.text);
        fc_close(file);
        return 1;
    }
    print_slice(&slice);
    fc_slice_release(&slice);
    fc_close(file);
    return 0;
}
