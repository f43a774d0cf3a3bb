find_package(GTest CONFIG REQUIRED)

# ballast_test(name source...)
function(ballast_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE GTest::gmock_main)
  target_compile_options(${name} PRIVATE -O1)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES TIMEOUT 900
    # As a worker sets it: ranks that share cores must not spin.
    ENVIRONMENT KMP_BLOCKTIME=1)
endfunction()

if(NOT BALLAST_SANITIZE)
  # These need no protobuf, so the GPU kit has them too.
  ballast_test(trainer_tests
    support/ranks.cc
    support/simulated_device.cc
    support/small_moe.cc
    worker/trainer/device_test.cc
    worker/trainer/engine_test.cc
    worker/trainer/kernels/adamw_test.cc
    worker/trainer/kernels/arena_test.cc
    worker/trainer/kernels/forms_test.cc
    worker/trainer/kernels/moment_test.cc
    worker/trainer/kernels/product_test.cc
    worker/trainer/model/mixture_test.cc
    worker/trainer/model/options_test.cc
    worker/trainer/optim/schedule_test.cc
    worker/trainer/parallel/communication_test.cc
    worker/trainer/reference_test.cc
    worker/trainer/stage_test.cc)
  target_link_libraries(trainer_tests PRIVATE ballast_engine nlohmann_json::nlohmann_json)
endif()

if(BALLAST_ENGINE_ONLY)
  return()
endif()

ballast_library(ballast_fuzz_targets
  SOURCES fuzz/hugging_face.cc fuzz/script.cc fuzz/targets.cc fuzz/tokenizer.cc
  PUBLIC ballast_cli absl::absl_check)

# Two programs, because linking libtorch is slow and most tests do not need it.
ballast_test(ballast_tests
  cli/command_line_test.cc
  cli/local_device_test.cc
  common/text_test.cc
  features/estimate_test.cc
  features/layer_pattern_test.cc
  features/model_parallel_test.cc
  features/profile_test.cc
  features/resolve_test.cc
  formats/checkpoint_test.cc
  formats/dataset_test.cc
  formats/load_trace_test.cc
  formats/settings_file_test.cc
  fuzz/seeds_test.cc
  layout/pipeline_test.cc
  layout/state_layout_test.cc
  placement/layer_planner_test.cc
  placement/planner_test.cc
  placement/sharing_test.cc
  server/devices_test.cc
  server/job_queue_test.cc
  server/job_store_test.cc
  server/page/history_test.cc
  server/scheduler_test.cc
  worker/agent/gpus_test.cc
  worker/agent/machine_test.cc
  worker/agent/stall_watch_test.cc)
target_link_libraries(ballast_tests PRIVATE ballast_fuzz_targets)
foreach(folder features/flags formats/hugging_face formats/script formats/tokenizer)
  add_subdirectory(${folder})
endforeach()

# For the end-to-end tests. Whatever builds the tests builds it too.
add_executable(stand_in_trainer support/stand_in_trainer.cc)
target_link_libraries(stand_in_trainer PRIVATE ballast_common)
add_dependencies(ballast_tests stand_in_trainer)

if(BALLAST_SANITIZE)
  add_executable(ballast_fuzz fuzz/main.cc)
  target_link_libraries(ballast_fuzz PRIVATE ballast_fuzz_targets -fsanitize=fuzzer)
  return()
endif()

target_sources(trainer_tests PRIVATE
  worker/trainer/checkpoint/snapshot_test.cc
  worker/trainer/from_plan_test.cc
  worker/trainer/gpu_setup_test.cc
  worker/trainer/log_lines_test.cc)
target_link_libraries(trainer_tests PRIVATE ballast_training)
