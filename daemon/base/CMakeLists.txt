add_library(daemon_base STATIC alloc.c heap.c host.c inbox.c json.c log.c map.c pool.c ring.c)
target_link_libraries(daemon_base PUBLIC proto PkgConfig::libevent PkgConfig::jansson Threads::Threads
                                  PRIVATE PkgConfig::liburing)
