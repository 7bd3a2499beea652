add_library(proto STATIC error.c label.c pages.c path.c result_name.c segment.c table.c text.c
            units.c)
target_include_directories(proto PUBLIC ${PROJECT_SOURCE_DIR})
