ballast_library(ballast_cli
  SOURCES balance.cc balance_report.cc cancel.cc client.cc command_line.cc credential_files.cc
          daemons.cc flags.cc follow.cc help.cc inspect.cc job_input.cc job_table.cc jobs.cc
          local_cluster.cc local_device.cc logs.cc output.cc progress.cc resume.cc run.cc
          run_summary.cc status.cc submit.cc validate.cc watch.cc workers.cc
          convert.cc export.cc generate.cc model_input.cc model_query.cc preprocess.cc score.cc tokenize.cc
  PUBLIC ballast_agent ballast_features ballast_formats ballast_placement ballast_server)

add_executable(ballast main.cc)
target_link_libraries(ballast PRIVATE ballast_cli absl::log_globals absl::log_initialize)
