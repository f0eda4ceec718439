# With FUSEWIRE_FUZZ these are libFuzzer programs, for run.sh. Either way a test runs each on its
# seeds, which include every input that has found a fault.
add_custom_target(fuzzers)

function(fusewire_fuzzer name)
  cmake_parse_arguments(FUZZER "" "" "SOURCES;LIBS;SEEDS" ${ARGN})
  add_executable(fuzz_${name} ${name}.c ${FUZZER_SOURCES})
  target_link_libraries(fuzz_${name} PRIVATE ${FUZZER_LIBS})
  set_target_properties(fuzz_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  if(FUSEWIRE_FUZZ)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz_${name} PRIVATE replay.c)
  endif()
  add_dependencies(fuzzers fuzz_${name})

  file(GLOB seeds CONFIGURE_DEPENDS seeds/${name}/* ${FUZZER_SEEDS})
  string(JOIN "," list ${seeds})
  file(WRITE ${PROJECT_BINARY_DIR}/fuzz/${name}.seeds "${list}")
  add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${seeds})
  set_tests_properties(fuzz_${name} PROPERTIES
    ENVIRONMENT FUSEWIRE_CACHE_DIR=${PROJECT_BINARY_DIR}/cache)
endfunction()

fusewire_fuzzer(fw SOURCES graph.c LIBS fw_repro SEEDS ${PROJECT_SOURCE_DIR}/examples/*.fw)
fusewire_fuzzer(builder SOURCES graph.c LIBS fw_repro)
fusewire_fuzzer(npy SOURCES ${PROJECT_SOURCE_DIR}/tools/cli/npy.c LIBS fw_tools)
fusewire_fuzzer(ptx LIBS fw_sim SEEDS ${PROJECT_SOURCE_DIR}/tests/sim/kernels/sample.ptx)
if(FUSEWIRE_FUZZ)
  target_sources(fuzz_fw PRIVATE mutate.c)
endif()

fusewire_test(fuzz_findings SOURCES findings.c LIBS fusewire)
fusewire_test(limits SOURCES limits.c LIBS fusewire)
if(FUSEWIRE_SANITIZE OR FUSEWIRE_SANITIZE_THREADS) # which cannot start under a cap on memory
  target_compile_definitions(test_limits PRIVATE SANITIZED=1)
else()
  target_compile_definitions(test_limits PRIVATE SANITIZED=0)
  fusewire_pytest(command_limits ARGS test_limits.py)
endif()
