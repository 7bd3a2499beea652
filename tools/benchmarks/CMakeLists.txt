if(NOT FEATURECACHE_TESTS)
  return()
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_library(bench_bare MODULE bare.c)
  target_compile_options(bench_bare PRIVATE -mavx2 -mf16c)
endif()

add_executable(bench-slices slices.c)
target_link_libraries(bench-slices PRIVATE featurecache proto)

add_executable(bench-open-fd open_fd.c)
target_link_libraries(bench-open-fd PRIVATE featurecache proto)

add_executable(bench-one-by-one one_by_one.c)
target_link_libraries(bench-one-by-one PRIVATE PkgConfig::libnfs)

add_library(bench_turns MODULE turns.c)

add_executable(bench-opens opens.c)
target_link_libraries(bench-opens PRIVATE proto)
