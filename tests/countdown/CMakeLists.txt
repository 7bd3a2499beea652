add_library(countdown MODULE shim.c)
set_target_properties(countdown PROPERTIES C_VISIBILITY_PRESET default)

add_executable(errand errand.c)
target_link_libraries(errand PRIVATE featurecache_static)
set_target_properties(errand PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
