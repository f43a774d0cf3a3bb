# ballast_embed(output TEMPLATE file FILES file...)
#
# Makes the source file `output` from the template, whose @ENTRIES@ becomes one initializer
# `{"name", "bytes"sv},` for each file. The build runs this same file as a script to do so.
function(ballast_embed output)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TEMPLATE" "FILES")
  cmake_path(ABSOLUTE_PATH arg_TEMPLATE)
  add_custom_command(OUTPUT "${output}"
    COMMAND "${CMAKE_COMMAND}" "-DOUTPUT=${output}" "-DTEMPLATE=${arg_TEMPLATE}"
            "-DFILES=${arg_FILES}" -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    DEPENDS "${CMAKE_CURRENT_FUNCTION_LIST_FILE}" "${arg_TEMPLATE}" ${arg_FILES}
    VERBATIM)
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  foreach(path IN LISTS FILES)
    cmake_path(GET path FILENAME name)
    file(READ "${path}" digits HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" escapes "${digits}")
    string(APPEND ENTRIES "{\"${name}\", \"${escapes}\"sv},\n")
  endforeach()
  configure_file("${TEMPLATE}" "${OUTPUT}" @ONLY)
endif()
