add_library(fake_driver SHARED cublas.c devices.c kernels.c memory.c refusals.c state.c streams.c)
if(FUSEWIRE_NVRTC_LIBRARY)
  target_sources(fake_driver PRIVATE nvrtc.c)
  target_compile_definitions(fake_driver PRIVATE REAL_NVRTC="${FUSEWIRE_NVRTC_LIBRARY}")
endif()
target_include_directories(fake_driver SYSTEM PUBLIC ${FUSEWIRE_CUDA_INCLUDE_DIR})
target_link_libraries(fake_driver PRIVATE fw_sim Threads::Threads ${CMAKE_DL_LIBS})
# It keeps its simulator to itself. A test that links it finds it ahead of LD_LIBRARY_PATH.
target_link_options(fake_driver PRIVATE -Wl,--exclude-libs,ALL INTERFACE -Wl,--disable-new-dtags)
set_target_properties(fake_driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_driver)
