file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(fw_support STATIC ${sources})
target_link_libraries(fw_support PUBLIC m)
