add_library(daemon_arena STATIC
  arena.c fd_store.c index.c segment.c segment_store.c segment_store_directory.c
  segment_store_memfd.c shm.c spare_segment.c standalone.c)
target_link_libraries(daemon_arena PUBLIC daemon_base PkgConfig::libsystemd)
