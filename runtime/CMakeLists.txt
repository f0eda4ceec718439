file(GLOB sources CONFIGURE_DEPENDS api/*.c call/*.c compile/*.c exec/*.c os/*.c overlap/*.c)
list(FILTER sources EXCLUDE REGEX /version.c$) # the shared library has it
add_library(fw_runtime STATIC ${sources})
target_link_libraries(fw_runtime PUBLIC fw_passes fw_codegen Threads::Threads ${CMAKE_DL_LIBS})
add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(reference)
