file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(fw_kernels STATIC ${sources})
target_link_libraries(fw_kernels PUBLIC fw_ir)

file(GLOB texts RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cu *.cuh)
foreach(text IN LISTS texts)
  string(MAKE_C_IDENTIFIER ${text} name)
  fusewire_embed(fw_kernels ${text} ${name})
endforeach()
