/*
 * For each line of input, this reads the uncached clips, warms their folder, opens them as
 * descriptors, reads them again and evicts them. It continues after an error, and then prints "ok"
 * or the first error. It exits if it reads wrong bytes.
 *
 * usage: countdown_scenario FOLDER CLIP...
 */
#include <featurecache.h>
#include <limits.h>
#include <stdlib.h>

#include "tools/soaker/pattern.h"

enum {
    MAX_CLIPS = 8,
    START = 3,
    WINDOW = 15,
};

static struct fc_error first_error;
static struct fc_error error;

static bool succeeded(int status)
{
    if (status < 0 && (error.code != status || !error.text[0])) {
        fprintf(stderr, "status %d came with no message\n", status);
        _exit(1);
    }
    if (status < 0 && !first_error.code)
        first_error = error;
    error = (struct fc_error){0};
    return status >= 0;
}

static void take_file(void *context, size_t index, struct fc_file *file,
                      const struct fc_error *failure)
{
    ((struct fc_window *)context)[index] = (struct fc_window){file, START};
    if (failure)
        succeeded((error = *failure).code);
}

static void read_clip(struct fc_file *file, int clip)
{
    struct fc_slice slice;
    char **keys;

    if (succeeded(fc_keys(file, &keys, &error)))
        free((void *)keys);
    if (succeeded(fc_slice(file, NULL, START, START + WINDOW, &slice, &error))) {
        pattern_check(slice.data, clip, START, WINDOW);
        fc_slice_release(&slice);
    }
}

static void read_clips(const char *const *paths, int count)
{
    char rows[MAX_CLIPS][WINDOW * PATTERN_ROW_SIZE] = {0};
    struct fc_batch batch = {.length = WINDOW, .out = rows, .out_size = sizeof rows};
    struct fc_window windows[MAX_CLIPS] = {0};
    int opened = 0;

    succeeded(fc_open_many(paths, (size_t)count, 0, take_file, windows, &error));
    while (opened < count && windows[opened].file)
        opened++;
    if (opened && succeeded(fc_gather(windows, (size_t)opened, &batch, &error)))
        for (int i = 0; i < opened; i++)
            pattern_check(rows[i], i, START, WINDOW);
    for (int i = 0; i < count; i++) {
        if (windows[i].file)
            read_clip(windows[i].file, i);
        fc_close(windows[i].file);
    }
}

static void read_descriptor(const char *path)
{
    struct stat by_path;
    struct stat by_fd;
    int fd;

    if (!succeeded(fc_stat(path, 0, &by_path, &error)) ||
        !succeeded(fc_open_fd(path, 0, &fd, &error)))
        return;
    if (!fc_fstat(fd, &by_fd) || by_fd.st_ino != by_path.st_ino ||
        lseek(fd, 0, SEEK_END) != by_path.st_size) {
        fprintf(stderr, "the descriptor of %s is of another file\n", path);
        _exit(1);
    }
    close(fd);
}

static void list(const char *folder, size_t expected)
{
    struct fc_entry *entries;
    size_t count;

    if (!succeeded(fc_list(folder, 0, &entries, &count, &error)))
        return;
    free(entries);
    if (count != expected) {
        fprintf(stderr, "the listing has %zu of %zu files\n", count, expected);
        _exit(1);
    }
}

static long long number_in(const char *reply, const char *key)
{
    const char *at = strstr(reply, key);

    return at ? strtoll(at + strlen(key), NULL, 10) : 0;
}

/* Returns the number of the job that it started, if any. */
static long long ask(struct fc_connection *connection, const char *request)
{
    char *reply;

    if (!succeeded(fc_control(connection, request, &reply, &error)))
        return 0;
    if (number_in(reply, "\"failed\":") || number_in(reply, "\"unfit_files\":")) {
        snprintf(error.text, sizeof error.text, "%s", reply);
        succeeded(error.code = -1);
    }

    long long job = number_in(reply, "\"job\":");
    free(reply);
    return job;
}

static void control(const char *verb, const char *folder)
{
    struct fc_connection *connection;
    char request[2 * PATH_MAX];

    if (!succeeded(fc_connect(0, &connection, &error)))
        return;
    snprintf(request, sizeof request,
             "{\"verb\":\"%s\",\"targets\":[\"%s\"],\"cwd\":\"/\",\"disk\":true}", verb, folder);

    long long job = ask(connection, request);
    snprintf(request, sizeof request, "{\"verb\":\"wait\",\"job\":%lld,\"seconds\":3600}", job);
    if (job)
        ask(connection, request);
    fc_disconnect(connection);
}

int main(int argc, char **argv)
{
    const char *const *paths = (const char *const *)argv + 2;
    int count = argc - 2;
    char go;

    if (count < 1 || count > MAX_CLIPS)
        return 2;
    setvbuf(stdout, NULL, _IONBF, 0);
    puts("ready");
    while (read(STDIN_FILENO, &go, 1) == 1) {
        first_error = (struct fc_error){0};
        read_clips(paths, count);
        control("evict", argv[1]);
        control("warm", argv[1]);
        list(argv[1], (size_t)count);
        for (int i = 0; i < count; i++)
            read_descriptor(paths[i]);
        read_clips(paths, count);
        control("evict", argv[1]);
        puts(first_error.code ? first_error.text : "ok");
    }
    return 0;
}
