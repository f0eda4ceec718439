# The CPU's code generator is a module that runtime/cpu/ loads at first use, so that nothing else
# links LLVM. llvm-config finds it, since LLVM's own CMake files need a C++ compiler.
option(FUSEWIRE_LLVM "Build the CPU back end's code generator, where LLVM 19 is installed" ON)

if(FUSEWIRE_LLVM)
  find_program(FUSEWIRE_LLVM_CONFIG NAMES llvm-config-19 llvm-config)
endif()
if(FUSEWIRE_LLVM AND FUSEWIRE_LLVM_CONFIG)
  foreach(fact version includedir libdir)
    execute_process(COMMAND ${FUSEWIRE_LLVM_CONFIG} --${fact} OUTPUT_VARIABLE llvm_${fact}
                    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endforeach()
  set(llvm_library ${llvm_libdir}/libLLVM-19.so)
endif()
if(NOT llvm_version MATCHES "^19\\." OR NOT EXISTS "${llvm_includedir}/llvm-c/LLJIT.h"
   OR NOT EXISTS "${llvm_library}")
  unset(FUSEWIRE_LLVM_CONFIG CACHE)
  message(STATUS "LLVM 19 (llvm-19-dev) is absent or turned off: the CPU back end is left out")
  return()
endif()
message(STATUS "LLVM ${llvm_version}: ${llvm_library}")

add_library(fusewire_llvm MODULE elementary.c jit.c routines.c translate.c values.c)
set_target_properties(fusewire_llvm PROPERTIES OUTPUT_NAME fusewire-llvm
                                               INSTALL_RPATH_USE_LINK_PATH ON)
target_include_directories(fusewire_llvm SYSTEM PRIVATE ${llvm_includedir})
target_link_libraries(fusewire_llvm PRIVATE fw_support ${llvm_library} Threads::Threads
                                            ${CMAKE_DL_LIBS})
target_link_options(fusewire_llvm PRIVATE
  -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS fusewire_llvm LIBRARY DESTINATION lib)
