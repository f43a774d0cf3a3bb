find_package(GTest CONFIG REQUIRED)

# ballast_test(program LIBRARIES library... HEADERS header... GROUPS folder...)
#
# The .cc files in and below each folder of tests/ become one translation unit of the program.
function(ballast_test program)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LIBRARIES;HEADERS;GROUPS")
  add_executable(${program})
  foreach(group IN LISTS arg_GROUPS)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${group}/*.cc")
    string(REPLACE "/" "_" unit "${group}")
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${unit})
    target_sources(${program} PRIVATE ${sources})
  endforeach()
  ballast_merge_sources(${program})
  set_target_properties(${program} PROPERTIES UNITY_BUILD_MODE GROUP)
  target_link_libraries(${program} PRIVATE ${arg_LIBRARIES} GTest::gmock_main)
  target_precompile_headers(${program} PRIVATE ${standard_headers} ${arg_HEADERS} <gmock/gmock.h>)
  # The code under test is optimized. The tests themselves take longer to optimize than to run.
  target_compile_options(${program} PRIVATE -Og)
  add_test(NAME ${program} COMMAND ${program} --gtest_brief=1
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(${program} PROPERTIES TIMEOUT 1800
    # As a worker sets it: ranks that share cores must not spin.
    ENVIRONMENT KMP_BLOCKTIME=1)
endfunction()

set(groups support/engine)
foreach(folder base checkpoint distributed engine kernels loop model optim process)
  list(APPEND groups worker/trainer/${folder})
endforeach()
ballast_test(trainer_tests GROUPS ${groups}
  LIBRARIES worker_trainer_process nlohmann_json::nlohmann_json HEADERS ${tensor_headers})

file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.cc)
list(FILTER fuzz_sources EXCLUDE REGEX "/(main|seeds_test)\\.cc$")
add_library(fuzz_targets STATIC ${fuzz_sources})
target_link_libraries(fuzz_targets PUBLIC cli absl::absl_check)
ballast_merge_sources(fuzz_targets)
target_precompile_headers(fuzz_targets REUSE_FROM message_headers)

# Two programs, because loading libtorch is slow and most tests do not need it.
ballast_test(ballast_tests
  GROUPS cli common data features formats layout placement plan preflight server worker/agent
  LIBRARIES fuzz_targets HEADERS ${message_headers})
target_sources(ballast_tests PRIVATE fuzz/seeds_test.cc)

# For the end-to-end tests. Whatever builds the tests builds it too.
add_executable(stand_in_trainer support/stand_in_trainer.cc)
target_link_libraries(stand_in_trainer PRIVATE common_process)
target_precompile_headers(stand_in_trainer REUSE_FROM message_headers)
add_dependencies(ballast_tests stand_in_trainer)

if(BALLAST_FUZZ)
  add_executable(ballast_fuzz fuzz/main.cc)
  target_link_libraries(ballast_fuzz PRIVATE fuzz_targets -fsanitize=fuzzer)
endif()
