add_library(run_record STATIC process.c reads.c record.c writes.c)
target_link_libraries(run_record PUBLIC proto)
