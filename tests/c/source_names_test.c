/* How the source layer parses text: specs, URLs and mountinfo. */
#include <errno.h>

#include "daemon/common/alloc.h"
#include "daemon/source/mounts.h"
#include "tests/c/suite.h"

static const struct {
    const char *text, *prefix, *host, *path;
    int nfs_port, mount_port;
} specs[] = {
    {"/", "/", NULL, NULL, 0, 0},
    {"//data/./caf\u00e9 x/", "/data/caf\u00e9 x", NULL, NULL, 0, 0},
    {"/data/split=train/x", "/data/split=train/x", NULL, NULL, 0, 0},
    {"/a=b=nfs://filer/", "/a=b", "filer", "/", 0, 0},
    {"/d = NFS://Filer:/vol/a/", "/d", "filer", "/vol/a", 0, 0},
    {"/d=nfs://h/a%20b%?nfsport=1&mountport=65535&version=3", "/d", "h", "/a b%", 1, 65535},
    {"/d=nfs://[::1]:2050/e", "/d", "::1", "/e", 2050, 0},
};

START_TEST(specs_are_read)
{
    struct source_spec spec;
    struct error error;

    ck_assert_int_eq(source_spec_parse(specs[_i].text, &spec, &error), 0);
    ck_assert_str_eq(spec.prefix, specs[_i].prefix);
    ck_assert_pstr_eq(spec.export.host, specs[_i].host);
    ck_assert_pstr_eq(spec.export.path, specs[_i].path);
    ck_assert_int_eq(spec.export.nfs_port, specs[_i].nfs_port);
    ck_assert_int_eq(spec.export.mount_port, specs[_i].mount_port);
    source_spec_clear(&spec);
}
END_TEST

static const char *const bad_specs[][2] = {
    {"", "absolute"},
    {"data", "absolute"},
    {"nfs://filer/vol", "PREFIX=URL"},
    {"/d=", "nfs://HOST/EXPORT"},
    {"/d=s3://bucket/x", "nfs://HOST/EXPORT"},
    {"/d=filer:/vol", "nfs://HOST/EXPORT"},
    {"/d=nfs://filer", "no export"},
    {"/d=nfs:///vol", "not a host"},
    {"/d=nfs://[::1/vol", "IPv6"},
    {"/d=nfs://h/v?nfsport=65536", "65536"},
    {"/d=nfs://h/v?mountport=-1", "not a port"},
    {"/d=nfs://h/v?nfsport", "not a port"},
    {"/d=nfs://h/v?uid=0", "unknown option 'uid'"},
    {"/d=nfs://h/v?version=4", "version 3"},
    {"/d/..=nfs://h/v", "'..'"},
};

START_TEST(a_bad_spec_is_explained)
{
    struct error error;

    ck_assert_int_eq(source_spec_check(bad_specs[_i][0], &error), -EINVAL);
    ck_assert_msg(strstr(error.text, bad_specs[_i][1]), "%s", error.text);
}
END_TEST

#define V3 " rw,vers=3,proto=tcp,sec=sys,mountaddr=192.0.2.9,mountport=635,"

static const char host[] =
    "30 20 0:50 / /old/inner rw - nfs filer:/covered" V3 "addr=192.0.2.1\n"
    "20 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
    "21 20 0:40 / /nfs rw shared:2 master:3 - nfs filer:/vol" V3 "mountproto=udp,addr=192.0.2.1\n"
    "22 21 0:41 / /nfs/a\\040b rw - nfs [2001:db8::1]:/x\\134y" V3 "mountproto=tcp,port=20490\n"
    "23 20 0:40 / /bound rw - nfs filer:/vol/sub" V3 "addr=192.0.2.1\n"
    "24 20 0:42 / /auto rw - autofs systemd-1 rw\n"
    "25 24 0:43 / /auto rw - nfs4 filer:/four rw,vers=4.2,proto=tcp,sec=sys\n"
    "26 20 0:44 / /krb rw - nfs filer:/k rw,vers=3,proto=tcp,sec=krb5p\n"
    "28 20 0:46 / /wide rw - nfs filer:/w" V3 "remoteports=192.0.2.1-192.0.2.8,addr=192.0.2.1\n"
    "27 20 0:45 / /proc rw - proc proc rw\n"
    "a line that makes no sense\n"
    "31 20 0:51 / /old rw - fuse.sshfs  rw\n";

static const struct mount *find(const struct mount_table *table, const char *path)
{
    return mount_table_find(table, path, strlen(path));
}

START_TEST(a_path_is_in_the_mount_that_shows)
{
    struct mount_table *table = mount_table_parse(alloc_string(host));

    ck_assert_int_eq(find(table, "/")->class, MOUNT_LOCAL);
    ck_assert_str_eq(find(table, "/nfsx")->point, "/");
    ck_assert_str_eq(find(table, "/nfs/a")->point, "/nfs");
    ck_assert_str_eq(find(table, "/nfs/a b/c")->point, "/nfs/a b");
    ck_assert_int_eq(find(table, "/auto/x")->class, MOUNT_NFS);
    ck_assert_int_eq(find(table, "/proc/1")->class, MOUNT_PSEUDO);
    ck_assert_int_eq(find(table, "/old/inner/x")->class, MOUNT_REMOTE);
    mount_table_free(table);
}
END_TEST

START_TEST(a_mount_names_its_export_or_why_not)
{
    struct mount_table *table = mount_table_parse(alloc_string(host));
    struct nfs_export export;
    struct error error;

    ck_assert_int_eq(mount_export(find(table, "/bound"), &export, &error), 0);
    ck_assert_str_eq(export.address, "192.0.2.1");
    ck_assert_str_eq(export.path, "/vol/sub");
    ck_assert(export.nfs_port == 2049 && export.mount_port == 0);
    nfs_export_clear(&export);

    ck_assert_int_eq(mount_export(find(table, "/nfs/a b"), &export, &error), 0);
    ck_assert_str_eq(export.host, "2001:db8::1");
    ck_assert_str_eq(export.path, "/x\\y");
    ck_assert(export.nfs_port == 20490 && export.mount_port == 635);
    nfs_export_clear(&export);

    ck_assert_int_ne(mount_export(find(table, "/auto"), &export, &error), 0);
    ck_assert_ptr_nonnull(strstr(error.text, "vers=4.2"));
    ck_assert_int_ne(mount_export(find(table, "/krb"), &export, &error), 0);
    ck_assert_ptr_nonnull(strstr(error.text, "sec=krb5p"));
    ck_assert_int_ne(mount_export(find(table, "/wide"), &export, &error), 0);
    ck_assert_ptr_nonnull(strstr(error.text, "remoteports="));
    mount_table_free(table);
}
END_TEST

static const struct {
    const char *mount;
    bool is_served;
} file_systems[] = {
    {"nfs4 filer:/vol rw", true},
    {"lustre 192.0.2.1@o2ib:/scratch rw,flock", true},
    {"gpfs fs0 rw", true},
    {"ceph 192.0.2.1:6789:/ rw,name=admin", true},
    {"beegfs beegfs_nodev rw", true},
    {"wekafs default rw", true},
    {"cifs //filer/share rw,vers=3.1.1", true},
    {"fuse.juicefs JuiceFS:data rw,user_id=0,group_id=0,allow_other", true},
    {"fuse mountpoint-s3 rw,user_id=0,group_id=0,allow_other", true},
    {"fuse.sshfs me@host:/ rw,user_id=1000,group_id=1000", false},
    {"fuse.lxcfs lxcfs rw,user_id=0,group_id=0,allow_other", false},
    {"fuse  rw,user_id=0,group_id=0,allow_other", false},
    {"fuseblk /dev/sdb1 rw,user_id=0,group_id=0,allow_other", false},
    {"tmpfs ceph rw", false},
    {"ext4 /dev/sda1 rw", false},
};

START_TEST(network_file_systems_are_served_by_default)
{
    struct mount_table *table =
        mount_table_parse(alloc_printf("20 1 0:40 / / rw - %s\n", file_systems[_i].mount));

    ck_assert_int_eq(find(table, "/")->is_default_source, file_systems[_i].is_served);
    mount_table_free(table);
}
END_TEST

static const struct {
    const char *mount, *path;
    bool agrees;
} containers[] = {
    {"8:1 /data /data ro - ext4 /dev/sda1 rw", "/data/f", true},
    {"8:1 /data /data ro - ext4 /dev/sda1 rw", "/etc/passwd", false},
    {"8:1 /other /data rw - ext4 /dev/sda1 rw", "/data/f", false},
    {"8:2 /data /data rw - ext4 /dev/sda2 rw", "/data/f", false},
    {"0:40 / /nfs/sub rw - nfs filer:/vol/sub" V3 "addr=192.0.2.1", "/nfs/sub/f", true},
    {"0:40 / /nfs rw - nfs filer:/vol/sub" V3 "addr=192.0.2.1", "/nfs/f", false},
    {"0:99 / /nfs rw - nfs alias:/vol" V3 "addr=192.0.2.1", "/nfs/f", true},
    {"0:99 / /nfs rw - nfs filer:/vol" V3 "addr=192.0.2.2", "/nfs/f", false},
};

START_TEST(mounts_match_by_file_system_and_place)
{
    struct mount_table *ours = mount_table_parse(alloc_string(host));
    struct mount_table *theirs = mount_table_parse(
        alloc_printf("90 80 0:70 / / rw - overlay overlay rw\n91 90 %s\n", containers[_i].mount));

    ck_assert_int_eq(mount_tables_show_same_file(ours, theirs, containers[_i].path),
                     containers[_i].agrees);
    mount_table_free(ours);
    mount_table_free(theirs);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("source names");
    TCase *tests = tcase_create("source names");

    tcase_add_loop_test(tests, specs_are_read, 0, COUNT(specs));
    tcase_add_loop_test(tests, a_bad_spec_is_explained, 0, COUNT(bad_specs));
    tcase_add_test(tests, a_path_is_in_the_mount_that_shows);
    tcase_add_test(tests, a_mount_names_its_export_or_why_not);
    tcase_add_loop_test(tests, mounts_match_by_file_system_and_place, 0, COUNT(containers));
    tcase_add_loop_test(tests, network_file_systems_are_served_by_default, 0, COUNT(file_systems));
    suite_add_tcase(suite, tests);
    return suite;
}
