add_subdirectory(base)
add_subdirectory(source)
add_subdirectory(format)
add_subdirectory(arena)
add_subdirectory(cache)
add_subdirectory(server)

add_library(daemon_settings STATIC config.c setting.c settings.c)
target_link_libraries(daemon_settings PUBLIC daemon_base PRIVATE daemon_source PkgConfig::jansson)

add_executable(featurecached main.c)
target_link_libraries(featurecached PRIVATE daemon_server daemon_settings)
install(TARGETS featurecached COMPONENT programs)
