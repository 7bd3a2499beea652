add_library(daemon_disk STATIC disk.c disk_catalog.c disk_file.c disk_ledger.c)
target_link_libraries(daemon_disk PUBLIC daemon_base)
