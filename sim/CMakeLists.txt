file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(fw_sim STATIC ${sources})
target_link_libraries(fw_sim PUBLIC fw_support)
# These run under the rounding mode that each instruction names.
set_source_files_properties(arithmetic/convert.c arithmetic/floating.c
                            PROPERTIES COMPILE_OPTIONS -frounding-math)
