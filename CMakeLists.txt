cmake_minimum_required(VERSION 3.20)
project(fusewire VERSION 0.1.0 LANGUAGES C)

option(FUSEWIRE_WERROR "Treat warnings as errors" OFF)
option(FUSEWIRE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(FUSEWIRE_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)
option(FUSEWIRE_FUZZ "Build the fuzzers; needs Clang and FUSEWIRE_SANITIZE" OFF)
option(FUSEWIRE_TESTS "Build the tests, where Check is installed" ON)
set(FUSEWIRE_PYTHON "" CACHE FILEPATH "The Python to build the package for, and to test with")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
add_compile_definitions(_GNU_SOURCE)
# Without contraction the reference evaluator and the simulator round each operation.
add_compile_options(-ffp-contract=off -fno-plt -Wall -Wextra -Wshadow -Wstrict-prototypes
                    -Wmissing-prototypes -Wvla)
if(FUSEWIRE_WERROR)
  add_compile_options(-Werror)
endif()
if(FUSEWIRE_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
if(FUSEWIRE_SANITIZE_THREADS)
  add_compile_options(-fsanitize=thread)
  add_link_options(-fsanitize=thread)
endif()
if(FUSEWIRE_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

if(SKBUILD) # it makes a call from Python cheaper
  include(CheckIPOSupported)
  check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
endif()

find_package(Threads REQUIRED)
include(cmake/CudaHeaders.cmake)
include(cmake/Embed.cmake)

# Each folder is a static library that links only those before it.
add_subdirectory(support)
add_subdirectory(sim)
add_subdirectory(ir)
add_subdirectory(kernels)
add_subdirectory(passes)
add_subdirectory(codegen)
add_subdirectory(codegen/llvm)
add_subdirectory(runtime)
add_subdirectory(tools/judge)
add_subdirectory(tools/repro)
add_subdirectory(tools/cli)
add_subdirectory(bench)

# The library that users link. It exports only what include/ declares.
add_library(fusewire SHARED runtime/api/version.c)
target_link_libraries(fusewire PRIVATE -Wl,--whole-archive fw_repro fw_runtime fw_sim
                                       -Wl,--no-whole-archive)
target_link_options(fusewire PRIVATE -Wl,-z,nodelete) # its CPU threads outlive a dlclose
target_include_directories(fusewire INTERFACE $<INSTALL_INTERFACE:include>)
include(cmake/Install.cmake)
add_subdirectory(examples)
add_subdirectory(python)

if(FUSEWIRE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
