add_library(fw_support STATIC context.c error.c half.c sized.c table.c text.c)
target_link_libraries(fw_support PUBLIC m)
