add_library(daemon_disk STATIC checksum.c disk.c disk_catalog.c disk_file.c disk_ledger.c)
target_link_libraries(daemon_disk PUBLIC daemon_base)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(daemon_disk PRIVATE checksum_avx2.c)
  set_source_files_properties(checksum_avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-O3")
endif()

add_library(daemon_arena STATIC
  arena.c blank.c index.c keeper.c keeper_directory.c keeper_memfd.c segment.c shm.c)
target_link_libraries(daemon_arena PUBLIC daemon_base PkgConfig::libsystemd)
