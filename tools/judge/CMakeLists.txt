file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(fw_tools STATIC ${sources})
target_link_libraries(fw_tools PUBLIC fw_runtime m)
