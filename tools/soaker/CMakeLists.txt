add_executable(soak-threads threads.c)
target_link_libraries(soak-threads PRIVATE featurecache_static Threads::Threads)
