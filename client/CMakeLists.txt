add_subdirectory(kernels)
add_subdirectory(run)

add_library(client_objects OBJECT
  api.c call.c
  read/claim.c read/clip_cache.c read/clips.c read/descriptor.c read/fetch.c read/file.c
  read/gather.c read/listing.c read/name.c read/private_copy.c read/private_map.c read/view.c
  connection/address.c connection/autostart.c connection/control.c connection/link.c
  connection/exchange.c connection/request.c connection/session.c
  memory/mapping.c memory/mapping_table.c memory/report.c)
target_link_libraries(client_objects PRIVATE proto)

# For featurectl and the Python extension, which then need no library beside them.
add_library(featurecache_static STATIC $<TARGET_OBJECTS:client_objects>)
target_include_directories(featurecache_static PUBLIC include)
target_link_libraries(featurecache_static PUBLIC client_copy proto)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/package/featurecache.map)
add_library(featurecache SHARED $<TARGET_OBJECTS:client_objects>)
target_include_directories(featurecache INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(featurecache PRIVATE client_copy proto)
# nodelete: the library's threads outlive a dlclose().
target_link_options(featurecache PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(featurecache PROPERTIES VERSION 1.0.0 SOVERSION 1 LINK_DEPENDS ${exports})

include(CMakePackageConfigHelpers)
write_basic_package_version_file(featurecache-config-version.cmake COMPATIBILITY AnyNewerVersion)
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(package/featurecache.pc.in featurecache.pc @ONLY)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/featurecache)
install(TARGETS featurecache EXPORT featurecache LIBRARY COMPONENT library)
install(FILES include/featurecache.h TYPE INCLUDE COMPONENT library)
install(EXPORT featurecache NAMESPACE featurecache:: FILE featurecache-config.cmake
        DESTINATION ${package_directory} COMPONENT library)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/featurecache-config-version.cmake
        DESTINATION ${package_directory} COMPONENT library)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/featurecache.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT library)

add_executable(slice_example ${PROJECT_SOURCE_DIR}/examples/slice.c)
target_link_libraries(slice_example PRIVATE featurecache)
set_target_properties(slice_example PROPERTIES
  OUTPUT_NAME slice RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)

add_subdirectory(preload)
add_subdirectory(python)
