add_library(daemon_source STATIC
  health.c mounts.c old_ids.c pacer.c query.c route.c sources.c
  resolve/cursor.c resolve/mount_match.c resolve/mount_view.c resolve/mount_view_json.c
  resolve/resolution.c resolve/router.c resolve/translation.c
  local/backend.c local/credentials.c local/syscalls.c
  nfs/backend.c nfs/call.c nfs/client.c nfs/connection.c nfs/context.c nfs/handshake.c
  nfs/read_message.c nfs/read_stream.c)
target_link_libraries(daemon_source PUBLIC daemon_base PRIVATE PkgConfig::libnfs)

# From release 6 on, libnfs calls itself ten higher.
if(libnfs_VERSION VERSION_GREATER_EQUAL 17)
  message(FATAL_ERROR "libnfs 7 can return wrong bytes from a fragmented reply: use 4, 5 or 6")
endif()
