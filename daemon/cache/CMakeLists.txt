add_library(daemon_cache STATIC
  cache.c
  catalog/cache_segment.c catalog/client.c catalog/dataset.c catalog/file.c catalog/name.c
  catalog/principal.c
  io/buffer_budget.c io/compare.c io/fetch.c io/parse.c io/probe.c io/transfer.c
  freshness/lookup.c freshness/recheck.c freshness/sweep.c
  fill/fill.c fill/repack.c fill/room.c fill/scheduler.c fill/share.c fill/spill.c
  jobs/failures.c jobs/filter.c jobs/job.c jobs/pin.c jobs/selection.c jobs/state_recover.c
  jobs/state_save.c jobs/walk.c jobs/warm.c jobs/warm_options.c)
target_link_libraries(daemon_cache PUBLIC daemon_arena daemon_disk daemon_source daemon_format)
