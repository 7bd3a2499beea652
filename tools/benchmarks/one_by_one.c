/* Reads small files from one NFS export, each after the last: the yardstick for warming them. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/time.h>

#include <nfsc/libnfs.h>

static int read_file(struct nfs_context *nfs, const char *name)
{
    static char buffer[64 << 10];
    struct nfsfh *file;

    if (nfs_open(nfs, name, O_RDONLY, &file) < 0)
        return -1;
#ifdef LIBNFS_API_V2
    int size = nfs_read(nfs, file, buffer, sizeof buffer);
#else
    int size = nfs_read(nfs, file, sizeof buffer, buffer);
#endif
    nfs_close(nfs, file);
    return size;
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fprintf(stderr, "usage: bench-one-by-one URL NAME...\n");
        return 2;
    }

    struct nfs_context *nfs = nfs_init_context();
    struct nfs_url *url = nfs_parse_url_dir(nfs, argv[1]);
    int status = url ? nfs_mount(nfs, url->server, url->path) : -1;

    for (int i = 2; i < argc && status >= 0; i++)
        status = read_file(nfs, argv[i]);
    if (status < 0)
        fprintf(stderr, "bench-one-by-one: %s\n", nfs_get_error(nfs));
    nfs_destroy_url(url);
    nfs_destroy_context(nfs);
    return status < 0;
}
