/*
 * A small client for the system tests: `holder PATH ROW`. For each line on its input it opens the
 * file anew, asking the daemon, and prints the int64 that starts that row. It holds what it opened.
 */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <featurecache.h>

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: holder PATH ROW");

    int64_t row = strtoll(argv[2], NULL, 10);
    struct fc_file *held = NULL;

    while (getchar() == '\n') {
        struct fc_error error;
        struct fc_slice slice;
        int64_t value;

        fc_close(held);
        if (fc_open(argv[1], FC_CHECK, &held, &error) < 0 ||
            fc_slice(held, NULL, row, row + 1, &slice, &error) < 0)
            errx(1, "%s", error.text);
        memcpy(&value, slice.data, sizeof value);
        printf("%" PRId64 " %s\n", value, slice.copy ? "copied" : "shared");
        fflush(stdout);
        fc_slice_release(&slice);
    }
    fc_close(held);
    return 0;
}
