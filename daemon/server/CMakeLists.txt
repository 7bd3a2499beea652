add_library(daemon_server STATIC
  command.c listener.c metrics.c peer.c request_list.c request_open.c request_read.c requests.c
  server.c status.c verb_daemon.c verb_evict.c verb_jobs.c verb_refresh.c verb_status.c
  verb_verify.c)
target_link_libraries(daemon_server PUBLIC daemon_cache)
