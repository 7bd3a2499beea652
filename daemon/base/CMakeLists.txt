add_library(daemon_base STATIC heap.c inbox.c log.c map.c pool.c ring.c)
target_link_libraries(daemon_base PUBLIC daemon_common PkgConfig::libevent Threads::Threads
                                  PRIVATE PkgConfig::liburing)
