/*
 * Prints a file's attributes three times: from fc_stat(), from fc_fstat() of a duplicated
 * descriptor, and from fc_fstat() of that descriptor after an exec().
 */
#include <featurecache.h>
#include <stdio.h>
#include <unistd.h>

static void print(const struct stat *about)
{
    printf("%lu %lu %u %lu %u %u %ld %ld %ld.%09ld %ld.%09ld\n", about->st_dev, about->st_ino,
           about->st_mode, (unsigned long)about->st_nlink, about->st_uid, about->st_gid,
           about->st_size, about->st_blocks, about->st_mtim.tv_sec, about->st_mtim.tv_nsec,
           about->st_ctim.tv_sec, about->st_ctim.tv_nsec);
    fflush(stdout);
}

int main(int count, char **arguments)
{
    struct fc_error error;
    struct stat about;
    int fd;

    if (count == 2) {
        if (fc_stat(arguments[1], 0, &about, &error) < 0 ||
            fc_open_fd(arguments[1], FC_CACHED_ONLY, &fd, &error) < 0) {
            fprintf(stderr, "%s\n", error.text);
            return -error.code;
        }
        print(&about);
        dup2(fd, STDIN_FILENO);
    }
    if (!fc_fstat(STDIN_FILENO, &about) || fc_fstat(STDOUT_FILENO, &about) || fc_fstat(-1, &about))
        return 1;
    print(&about);
    return count == 2 ? execl(arguments[0], arguments[0], NULL) : 0;
}
