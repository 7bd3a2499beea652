add_library(daemon_cache STATIC
  cache.c client.c compare.c dataset.c failures.c fetch.c file.c fill.c filter.c job.c lane.c
  lookup.c name.c parse.c pin.c principal.c probe.c repack.c room.c selection.c share.c shelf.c
  spill.c state_recover.c state_save.c suspect.c sweep.c transfer.c transit.c walk.c warm.c
  warm_options.c)
target_link_libraries(daemon_cache PUBLIC daemon_arena daemon_disk daemon_source daemon_format)
