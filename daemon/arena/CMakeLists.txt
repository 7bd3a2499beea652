add_library(daemon_arena STATIC
  arena.c blank.c index.c keeper.c keeper_directory.c keeper_memfd.c segment.c shm.c)
target_link_libraries(daemon_arena PUBLIC daemon_base PkgConfig::libsystemd)
