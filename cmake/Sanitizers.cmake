# AddressSanitizer and UBSan for all that is built. It needs clang.

set(sanitizers -fsanitize=address,undefined)
if(BALLAST_FUZZ)
  string(APPEND sanitizers ,fuzzer-no-link)
endif()
add_compile_options(${sanitizers} -fno-sanitize-recover=all -gline-tables-only
  # The libraries come from gcc and have no sanitizer, so names and layouts must stay as theirs.
  -fclang-abi-compat=17 -DNDEBUG_SANITIZER
  -D_GLIBCXX_ASSERTIONS)
add_link_options(${sanitizers})

# The settings are compiled in, since the tests start the programs with an empty environment.
configure_file(cmake/sanitizer_settings.c.in sanitizer_settings.c @ONLY)
add_library(ballast_sanitizer_settings OBJECT "${PROJECT_BINARY_DIR}/sanitizer_settings.c")
link_libraries(ballast_sanitizer_settings)
