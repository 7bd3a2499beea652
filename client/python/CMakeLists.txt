find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)

set(package ${PROJECT_BINARY_DIR}/python/featurecache)

Python_add_library(python_core MODULE WITH_SOABI
  extension/buffer_pool.c extension/clip_set.c extension/connection.c extension/convert.c
  extension/errors.c extension/file_object.c extension/load.c extension/module.c
  extension/batcher.c extension/claim_object.c extension/reader.c extension/retry_timer.c
  extension/hashing.c)
target_link_libraries(python_core PRIVATE featurecache_static Python::NumPy)
target_link_options(python_core PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(python_core PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

Python_add_library(python_record MODULE WITH_SOABI extension/record.c)
target_link_libraries(python_record PRIVATE run_record)
set_target_properties(python_record PROPERTIES OUTPUT_NAME _record
                      LIBRARY_OUTPUT_DIRECTORY ${package})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/featurecache
     featurecache/*.py featurecache/*.pyi featurecache/py.typed)
foreach(source ${sources})
  set(original ${CMAKE_CURRENT_SOURCE_DIR}/featurecache/${source})
  add_custom_command(OUTPUT ${package}/${source} DEPENDS ${original} VERBATIM
                     COMMAND ${CMAKE_COMMAND} -E copy ${original} ${package}/${source})
  list(APPEND copies ${package}/${source})
endforeach()
add_custom_target(python_package ALL DEPENDS ${copies} python_core python_record)

set(FEATURECACHE_PYTHON_DIR . CACHE STRING "Where the package is installed, from the prefix")
install(TARGETS python_core python_record DESTINATION ${FEATURECACHE_PYTHON_DIR}/featurecache
        COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY featurecache DESTINATION ${FEATURECACHE_PYTHON_DIR}
        COMPONENT python EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE)
