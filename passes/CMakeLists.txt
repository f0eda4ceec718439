file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(fw_passes STATIC ${sources})
target_link_libraries(fw_passes PUBLIC fw_kernels)
