add_library(daemon_disk STATIC disk.c disk_catalog.c disk_file.c disk_ledger.c)
target_link_libraries(daemon_disk PUBLIC daemon_base)

add_library(daemon_arena STATIC
  arena.c index.c keeper.c keeper_directory.c keeper_memfd.c segment.c shm.c)
target_link_libraries(daemon_arena PUBLIC daemon_base PkgConfig::libsystemd)
