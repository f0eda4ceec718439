# The package's extension module. pip builds it through scikit-build-core. With FUSEWIRE_PYTHON
# set, the build folder's python/ also becomes a package that can go on PYTHONPATH.
if(NOT SKBUILD)
  if(NOT FUSEWIRE_PYTHON)
    return()
  endif()
  set(Python_EXECUTABLE ${FUSEWIRE_PYTHON})
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

add_library(fusewire_python MODULE
  native/arrays.c native/executor.c native/graph.c native/kinds.c native/module.c
  native/program.c native/simulate.c)
target_include_directories(fusewire_python SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
target_link_libraries(fusewire_python PRIVATE fusewire fw_support)
set(package ${CMAKE_CURRENT_BINARY_DIR}/fusewire)
set_target_properties(fusewire_python PROPERTIES
  PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH $ORIGIN/lib)

if(SKBUILD)
  install(TARGETS fusewire_python LIBRARY DESTINATION .)
  return()
endif()

file(MAKE_DIRECTORY ${package}/bin)
file(GLOB sources CONFIGURE_DEPENDS fusewire/*)
list(FILTER sources EXCLUDE REGEX __pycache__)
foreach(source ${sources})
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/fusewire ${package}/bin/fusewire SYMBOLIC)
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/fusewire-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Name: fusewire\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\nfusewire = fusewire.dynamo:backend\n")
