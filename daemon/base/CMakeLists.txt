add_library(daemon_base STATIC blocking_pool.c heap.c heap_budget.c inbox.c log.c loop_thread.c map.c
  parallelism.c pool.c ring.c set.c sliced_loop.c)
target_link_libraries(daemon_base PUBLIC daemon_common PkgConfig::libevent Threads::Threads
                                  PRIVATE PkgConfig::liburing)
