add_executable(nfs-proxy proxy.c)
target_include_directories(nfs-proxy PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(nfs-proxy PRIVATE Threads::Threads)

add_library(no-rpcbind MODULE no_rpcbind.c)
add_library(no-peer-groups MODULE no_peer_groups.c)
set_target_properties(no-rpcbind no-peer-groups PROPERTIES C_VISIBILITY_PRESET default)

# None is under test, and a sanitized library cannot be preloaded into nfs-ganesha.
foreach(target nfs-proxy no-rpcbind no-peer-groups)
  target_compile_options(${target} PRIVATE -fno-sanitize=all)
  target_link_options(${target} PRIVATE -fno-sanitize=all)
endforeach()
