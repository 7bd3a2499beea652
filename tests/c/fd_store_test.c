/* What systemd would be told. A thread plays its part, and keeps only the names. */
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/arena/fd_store.h"
#include "daemon/arena/segment_store.h"
#include "tests/c/suite.h"

static int notify_socket;
static char variable[1 << 20] = "LISTEN_FDNAMES=featurecache.socket:"
                                "featurecache-state-18446744073709551614:"
                                "featurecache-state-18446744073709551615:";
static int stored_count;

static void *keep_names(void *unused)
{
    char *end = strchr(variable, '\0');

    for (;;) {
        char message[512] = "";

        if (recv(notify_socket, message, sizeof message - 1, 0) < 0 || strstr(message, "=stop"))
            return NULL;

        char *name = strrchr(message, '=') + 1;
        if (strstr(message, "FDSTORE=1")) {
            end += sprintf(end, "%s:", name);
            stored_count++;
            continue;
        }
        name[-1] = ':';
        char *found = strstr(variable, name - 1);
        end -= strlen(name) + 1;
        memmove(found, found + strlen(name) + 1, (size_t)(end - found) + 1);
        stored_count--;
    }
}

static pthread_t start_systemd(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = sprintf(address.sun_path, "@featurecache-test-%d", getpid());
    pthread_t thread;

    setenv("NOTIFY_SOCKET", address.sun_path, 1);
    address.sun_path[0] = '\0';
    notify_socket = socket(AF_UNIX, SOCK_DGRAM, 0);
    ck_assert_int_ge(notify_socket, 0);
    ck_assert_int_eq(bind(notify_socket, (struct sockaddr *)&address,
                          (socklen_t)(offsetof(struct sockaddr_un, sun_path) + (size_t)length)),
                     0);
    ck_assert_int_eq(pthread_create(&thread, NULL, keep_names, NULL), 0);
    return thread;
}

START_TEST(a_full_store_still_lets_the_service_start)
{
    pthread_t systemd = start_systemd();
    struct fd_store *store = fd_store_new();
    uint32_t id = 4000000000;
    pid_t child;

    for (int i = 0; i < FD_STORE_MAX_COUNT + 2000; i++)
        fd_store_add(store, segment_store_name(++id).text, notify_socket);
    /* Only the first of these was stored, so there is room for one more. */
    fd_store_remove(store, segment_store_name(4000000007).text);
    fd_store_remove(store, segment_store_name(id).text);
    for (int i = 0; i < 2; i++)
        fd_store_add(store, segment_store_name(++id).text, notify_socket);
    fd_store_withdraw("stop");
    pthread_join(systemd, NULL);
    fd_store_free(store);

    ck_assert_int_eq(stored_count, FD_STORE_MAX_COUNT);
    ck_assert_int_eq(posix_spawnp(&child, "true", NULL, NULL, (char *[]){"true", NULL},
                                  (char *[]){variable, NULL}),
                     0);
    waitpid(child, NULL, 0);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("fd store");
    TCase *cases = tcase_create("fd store");

    tcase_set_timeout(cases, 120);
    tcase_add_test(cases, a_full_store_still_lets_the_service_start);
    suite_add_tcase(suite, cases);
    return suite;
}
