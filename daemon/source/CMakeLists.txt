add_library(daemon_source STATIC
            credentials.c crew.c directory.c health.c kernel.c mounts.c query.c
            route.c router.c runner.c sources.c spec.c walk.c
            nfs/backend.c nfs/call.c nfs/client.c nfs/connection.c nfs/handshake.c)
target_link_libraries(daemon_source PUBLIC daemon_base PRIVATE PkgConfig::libnfs)
