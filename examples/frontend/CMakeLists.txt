# A project of its own, which uses an installed Fusewire:
#   cmake -S examples/frontend -B build-frontend -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.20)
project(frontend LANGUAGES C)

find_package(fusewire 0.1 REQUIRED)
add_executable(frontend frontend.c)
target_link_libraries(frontend PRIVATE fusewire::fusewire)
