# Finds cuda.h and nvrtc.h, in a toolkit or in NVIDIA's wheels. Nothing links CUDA: the driver and
# NVRTC load at first use. Sets FUSEWIRE_CUDA_FOUND, FUSEWIRE_CUDA_INCLUDE_DIR and, where NVRTC
# lies beside the headers, FUSEWIRE_NVRTC_LIBRARY.
file(GLOB wheel_roots ${PROJECT_SOURCE_DIR}/.deps/venv/lib/python*/site-packages/nvidia/cu13)
if(SKBUILD) # whose prefixes include the build's site-packages
  list(TRANSFORM CMAKE_PREFIX_PATH APPEND /nvidia/cu13 OUTPUT_VARIABLE wheel_roots)
endif()
find_program(FUSEWIRE_NVCC nvcc)
set(nvcc_root "")
if(FUSEWIRE_NVCC)
  file(REAL_PATH ${FUSEWIRE_NVCC} nvcc_path)
  get_filename_component(nvcc_root ${nvcc_path}/../.. ABSOLUTE)
endif()
set(cuda_roots ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} ${nvcc_root} /usr/local/cuda
               ${wheel_roots})

find_path(FUSEWIRE_CUDA_INCLUDE_DIR nvrtc.h HINTS ${cuda_roots} PATH_SUFFIXES include)
set(FUSEWIRE_CUDA_FOUND OFF)
if(EXISTS ${FUSEWIRE_CUDA_INCLUDE_DIR}/cuda.h)
  file(STRINGS ${FUSEWIRE_CUDA_INCLUDE_DIR}/cuda.h version REGEX "^#define CUDA_VERSION ")
  string(REGEX MATCH "[0-9]+" version "${version}")
  if(version GREATER_EQUAL 12010)
    set(FUSEWIRE_CUDA_FOUND ON)
  endif()
endif()

if(FUSEWIRE_CUDA_FOUND)
  if(NOT SKBUILD) # a wheel must not look in the temporary folders of its build
    find_library(FUSEWIRE_NVRTC_LIBRARY NAMES libnvrtc.so.13 libnvrtc.so.12
                 HINTS ${FUSEWIRE_CUDA_INCLUDE_DIR}/.. PATH_SUFFIXES lib64 lib)
  endif()
  message(STATUS "CUDA headers: ${FUSEWIRE_CUDA_INCLUDE_DIR}")
else()
  unset(FUSEWIRE_CUDA_INCLUDE_DIR CACHE)
  message(STATUS "The headers of CUDA 12.1 or later were not found: the GPU back end is left out")
endif()
