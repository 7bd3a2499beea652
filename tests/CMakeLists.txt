pkg_check_modules(check REQUIRED IMPORTED_TARGET check)

# add_check(NAME LIBRARY...) builds c/NAME_test.c, which defines test_suite(), and registers it.
function(add_check name)
  add_executable(${name}_test c/${name}_test.c c/main.c)
  target_link_libraries(${name}_test PRIVATE ${ARGN} proto PkgConfig::check)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${FEATURECACHE_TEST_RUNNER} $<TARGET_FILE:${name}_test>)
endfunction()

add_check(proto)
add_check(kernel client_copy m)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(kernel_test PRIVATE c/avx512_stand_in.c)
  set_source_files_properties(c/avx512_stand_in.c PROPERTIES
                              COMPILE_OPTIONS "-mavx2;-mf16c;-Wno-psabi;-O1")
endif()
add_check(copy client_copy)
add_check(host daemon_common)
add_check(map daemon_base)
add_check(heap_budget daemon_base)
add_check(pool daemon_base)
add_check(settings daemon_common)
add_check(arena daemon_arena)
add_check(fd_store daemon_arena)
add_check(index daemon_arena)
add_check(disk daemon_disk)
add_check(read_stream daemon_source)
add_check(source daemon_source)
add_check(source_names daemon_source)

# The rig's objects come first on the link line, so its scripted source replaces the real one.
add_library(cache_rig OBJECT c/cache_rig.c c/scripted_source.c)
target_link_libraries(cache_rig PUBLIC daemon_cache PkgConfig::check)
target_link_options(cache_rig INTERFACE
                    LINKER:--wrap=clock_gettime,--wrap=host_memory,--wrap=pool_submit)
add_check(admission cache_rig)
add_check(eviction cache_rig)
add_check(fairness cache_rig)
add_check(fill cache_rig)
add_check(revalidation cache_rig)
add_check(share cache_rig)
add_check(slicing cache_rig)
target_link_options(slicing_test PRIVATE
                    LINKER:--wrap=file_add_pins,--wrap=file_ref,--wrap=selection_match_file)

add_library(table_audit STATIC c/table_audit.c)
target_link_libraries(table_audit PUBLIC daemon_format)
add_check(format table_audit)
add_subdirectory(fuzz)

add_library(whole_pages MODULE c/whole_pages.c)
set_target_properties(whole_pages PROPERTIES C_VISIBILITY_PRESET default)

add_executable(old_kernel c/old_kernel.c)
set_target_properties(old_kernel PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(holder c/holder.c)
target_link_libraries(holder PRIVATE featurecache)
set_target_properties(holder PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(print_attributes c/print_attributes.c)
target_link_libraries(print_attributes PRIVATE featurecache)
set_target_properties(print_attributes PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# It is not linked with the client library: `featurectl run --any-reader` must reach it.
add_executable(plain_reader c/plain_reader.c)
target_link_libraries(plain_reader PRIVATE Threads::Threads)
set_target_properties(plain_reader PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# It needs a daemon, so a system test runs it.
add_executable(client_scenario c/client_scenario.c c/main.c)
target_link_libraries(client_scenario PRIVATE featurecache proto PkgConfig::check)
set_target_properties(client_scenario PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_subdirectory(countdown)
