add_library(client_copy STATIC copy.c copy_pool.c kernel.c lanes.c portable.c rows.c transpose.c)
target_include_directories(client_copy PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(client_copy PUBLIC Threads::Threads)

# At -O2, GCC vectorises no loop whose length it does not know.
set_source_files_properties(portable.c PROPERTIES COMPILE_OPTIONS -O3)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(client_copy PRIVATE avx2.c avx512.c)
  set_source_files_properties(avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
  set_source_files_properties(avx512.c PROPERTIES COMPILE_OPTIONS -mavx512f)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  target_sources(client_copy PRIVATE neon.c)
endif()
