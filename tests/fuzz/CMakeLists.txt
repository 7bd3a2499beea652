# Each NAME_fuzz.c is a libFuzzer target. Without libFuzzer they are compiled but not linked, so
# that they cannot rot.
file(GLOB sources CONFIGURE_DEPENDS *_fuzz.c)

if(NOT FEATURECACHE_SANITIZE MATCHES "fuzzer-no-link")
  add_library(fuzz_targets OBJECT ${sources})
  target_link_libraries(fuzz_targets PRIVATE table_audit)
  return()
endif()

target_compile_definitions(daemon_format PRIVATE PARSER_CHUNK_SIZE=0)
foreach(source ${sources})
  get_filename_component(target ${source} NAME_WE)
  add_executable(${target} ${source})
  target_link_libraries(${target} PRIVATE table_audit daemon_server)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
endforeach()
