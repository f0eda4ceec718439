# fusewire_embed(TARGET FILE NAME) adds `const char NAME[]`, the text of FILE, to TARGET.
function(fusewire_embed target file name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} digits HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes ${digits})
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
  file(CONFIGURE OUTPUT ${source} CONTENT "const char ${name}[] = {${bytes} 0};\n")
  target_sources(${target} PRIVATE ${source})
endfunction()
