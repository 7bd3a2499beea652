# What both featurecached and featurectl link. It has no threads and no event loop.
add_library(daemon_common STATIC alloc.c config.c file_system.c host.c huge_pages.c json.c setting.c
            settings.c source_spec.c string_list.c)
target_link_libraries(daemon_common PUBLIC proto PkgConfig::jansson)
