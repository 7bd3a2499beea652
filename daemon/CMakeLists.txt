add_subdirectory(base)
add_subdirectory(source)
add_subdirectory(format)
add_subdirectory(arena)

add_library(daemon_settings STATIC config.c setting.c settings.c)
target_link_libraries(daemon_settings PUBLIC daemon_base PRIVATE daemon_source PkgConfig::jansson)
