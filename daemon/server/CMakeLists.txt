add_library(daemon_server STATIC
  caller.c command.c describe.c listener.c metrics.c peer.c request_control.c request_list.c request_mounts.c
  request_open.c request_read.c request_results.c request_stat.c requests.c server.c verb_daemon.c
  verb_files.c verb_jobs.c verb_results.c verb_status.c
  verb_warm.c)
target_link_libraries(daemon_server PUBLIC daemon_cache)
