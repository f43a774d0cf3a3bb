add_library(ballast_options INTERFACE)
target_include_directories(ballast_options INTERFACE "${PROJECT_SOURCE_DIR}")
set(ballast_host_options
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers
  # The compiler must not fuse a product and a sum in one code path and not in its twin.
  -ffp-contract=off)
target_compile_options(ballast_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:${ballast_host_options}>")

# ballast_library(name SOURCES file... [PUBLIC library...] [PRIVATE library...])
function(ballast_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(${name} STATIC ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC ballast_options ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()
