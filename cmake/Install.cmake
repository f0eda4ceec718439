# `cmake --install`: the library, its headers, the command, a CMake package and a pkg-config file.
# All of them may be moved together. A wheel holds the same tree.
include(CMakePackageConfigHelpers)

install(TARGETS fusewire EXPORT fusewire LIBRARY DESTINATION lib)
install(FILES include/fusewire.h include/fusewire_sim.h DESTINATION include)
install(EXPORT fusewire NAMESPACE fusewire:: FILE fusewire-config.cmake
        DESTINATION lib/cmake/fusewire)
write_basic_package_version_file(fusewire-config-version.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/fusewire.pc.in fusewire.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/fusewire-config-version.cmake DESTINATION lib/cmake/fusewire)
install(FILES ${PROJECT_BINARY_DIR}/fusewire.pc DESTINATION lib/pkgconfig)

if(SKBUILD)
  # dlopen then finds the libraries that other wheels put in site-packages.
  set(neighbours nvidia/cu13 nvidia/cuda_nvrtc nvidia/cublas scipy_openblas32)
  list(TRANSFORM neighbours REPLACE ".+" "$ORIGIN/../../\\0/lib")
  set_target_properties(fusewire fusewire_cli PROPERTIES INSTALL_RPATH "${neighbours}")
else()
  # A wheel can hold no links, so its library has one name.
  set_target_properties(fusewire PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
endif()
