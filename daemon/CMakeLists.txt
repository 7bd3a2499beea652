add_subdirectory(base)
add_subdirectory(source)
add_subdirectory(format)
add_subdirectory(arena)
