add_library(daemon_cache STATIC
  cache.c
  catalog/cache_segment.c catalog/catalog.c catalog/client.c catalog/dataset.c catalog/file.c
  catalog/file_access.c catalog/file_scan.c catalog/folder.c catalog/grant.c catalog/heap_table.c
  catalog/name.c catalog/principal.c catalog/publish.c catalog/result.c catalog/result_path.c
  catalog/visible_datasets.c
  io/compare.c io/disk_table.c io/fetch.c io/fingerprint.c io/io.c io/memory_gauge.c io/parse.c
  io/probe.c io/transfer.c io/upload.c
  freshness/decode_watch.c freshness/folder_batch.c freshness/folder_check.c freshness/folder_tree.c
  freshness/listing.c freshness/lookup.c freshness/recheck.c freshness/sweep.c
  fill/admission.c fill/eviction.c fill/fair_share.c fill/fill.c fill/fill_waiter.c fill/open_batch.c
  fill/read_batch.c fill/repack.c fill/repack_queue.c fill/room.c fill/scheduler.c fill/share.c
  fill/spill.c fill/whole_open.c
  results/claim.c results/decoding.c
  jobs/evict.c jobs/failures.c jobs/filter.c jobs/filter_json.c jobs/job.c jobs/pin.c
  jobs/pin_hold.c jobs/pin_renewal.c jobs/pin_scan.c jobs/refresh.c jobs/result_list.c
  jobs/selection.c
  jobs/state_recover.c jobs/state_save.c jobs/unpin.c jobs/verify.c jobs/walk.c jobs/warm.c)
target_link_libraries(daemon_cache PUBLIC daemon_arena daemon_disk daemon_source daemon_format)
