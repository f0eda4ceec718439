file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(fw_ir STATIC ${sources})
target_link_libraries(fw_ir PUBLIC fw_support)
