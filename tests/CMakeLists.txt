find_package(GTest CONFIG REQUIRED)

# Two programs, because linking libtorch is slow and most tests do not need it.
add_executable(ballast_tests
  cli/command_line_test.cc
  common/text_test.cc
  features/estimate_test.cc
  features/layer_pattern_test.cc
  features/resolve_test.cc
  formats/checkpoint_test.cc
  formats/dataset_test.cc
  formats/load_trace_test.cc
  formats/settings_file_test.cc
  layout/state_layout_test.cc
  placement/layer_planner_test.cc
  placement/planner_test.cc
  placement/sharing_test.cc
  server/job_queue_test.cc
  server/job_store_test.cc
  server/page/history_test.cc
  server/scheduler_test.cc
  worker/agent/machine_test.cc
  worker/agent/stall_watch_test.cc)
target_link_libraries(ballast_tests PRIVATE ballast_cli ballast_placement GTest::gmock_main)

add_executable(trainer_tests
  support/ranks.cc
  support/small_moe.cc
  worker/trainer/engine_test.cc
  worker/trainer/from_plan_test.cc
  worker/trainer/kernels/adamw_test.cc
  worker/trainer/kernels/arena_test.cc
  worker/trainer/kernels/forms_test.cc
  worker/trainer/kernels/moment_test.cc
  worker/trainer/log_lines_test.cc
  worker/trainer/model/mixture_test.cc
  worker/trainer/optim/schedule_test.cc
  worker/trainer/parallel/communication_test.cc
  worker/trainer/reference_test.cc)
target_link_libraries(trainer_tests PRIVATE
  ballast_training nlohmann_json::nlohmann_json GTest::gmock_main)

foreach(program ballast_tests trainer_tests)
  target_compile_options(${program} PRIVATE -O1)
  add_test(NAME ${program} COMMAND ${program} --gtest_brief=1
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(${program} PROPERTIES TIMEOUT 900)
endforeach()
