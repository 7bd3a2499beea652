add_library(preload MODULE
  caller.c database.c preload.c serve.c
  libc/change.c libc/lock.c libc/open.c libc/signal.c libc/stat.c)
target_link_libraries(preload PRIVATE featurecache_static run_record)
# It must load in any program, so it needs only libc and exports only its replacements. Lazy binding
# would run the dynamic linker inside signal handlers.
target_link_options(preload PRIVATE -static-libgcc LINKER:--exclude-libs,ALL LINKER:-z,now)
# With _FORTIFY_SOURCE, libc's headers define some of the functions that it replaces.
target_compile_options(preload PRIVATE -U_FORTIFY_SOURCE)
set_target_properties(preload PROPERTIES OUTPUT_NAME featurecache-preload
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/featurecache)

# featurectl looks for it here, starting from its own directory.
cmake_path(SET destination NORMALIZE ${CMAKE_INSTALL_BINDIR}/../lib/featurecache)
install(TARGETS preload DESTINATION ${destination} COMPONENT programs)
