find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(CHECK QUIET IMPORTED_TARGET check)
endif()
if(NOT CHECK_FOUND)
  message(STATUS "Check was not found: the tests are left out")
  return()
endif()

add_library(fw_test_main STATIC main.c)
target_link_libraries(fw_test_main PUBLIC PkgConfig::CHECK)

# fusewire_test(NAME SOURCES ... LIBS ... [LABELS ...]) builds one Check program, test_NAME.
# It runs in the source root, with a disk cache inside the build folder. Plans are verified
# after every pass.
function(fusewire_test name)
  cmake_parse_arguments(TEST "" "" "SOURCES;LIBS;LABELS" ${ARGN})
  add_executable(test_${name} ${TEST_SOURCES})
  target_link_libraries(test_${name} PRIVATE fw_test_main ${TEST_LIBS})
  set_target_properties(test_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES
    SKIP_RETURN_CODE 77
    LABELS "${TEST_LABELS}"
    ENVIRONMENT "FUSEWIRE_VERIFY=1;FUSEWIRE_CACHE_DIR=${PROJECT_BINARY_DIR}/cache")
endfunction()

# fusewire_pytest(NAME ARGS ... [LABELS ...]) runs pytest in the calling folder, on the command.
function(fusewire_pytest name)
  cmake_parse_arguments(TEST "" "" "ARGS;LABELS" ${ARGN})
  if(NOT FUSEWIRE_PYTHON)
    message(STATUS "FUSEWIRE_PYTHON is not set: the test ${name} is left out")
    return()
  endif()
  add_test(NAME ${name} COMMAND ${FUSEWIRE_PYTHON} -B -m pytest -q -p no:cacheprovider ${TEST_ARGS}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES
    SKIP_RETURN_CODE 77
    LABELS "${TEST_LABELS}"
    ENVIRONMENT "FUSEWIRE_VERIFY=1;FUSEWIRE_CACHE_DIR=${PROJECT_BINARY_DIR}/cache;FUSEWIRE_COMMAND=$<TARGET_FILE:fusewire_cli>;PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endfunction()

add_subdirectory(support)
add_subdirectory(sim)
add_subdirectory(ir)
add_subdirectory(passes)
add_subdirectory(api)
add_subdirectory(cuda)
add_subdirectory(cpu)
add_subdirectory(judges)
add_subdirectory(tools)
add_subdirectory(kernels)
add_subdirectory(host)
add_subdirectory(fuzz)
add_subdirectory(python)
add_subdirectory(compat)
add_subdirectory(docs)
