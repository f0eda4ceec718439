if(NOT FUSEWIRE_SANITIZE)
  fusewire_pytest(manual ARGS -o pythonpath=${PROJECT_SOURCE_DIR}/tests/tools .)
endif()
