if(FEATURECACHE_TESTS AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_library(bench_bare MODULE bare.c)
  target_compile_options(bench_bare PRIVATE -mavx)
endif()
