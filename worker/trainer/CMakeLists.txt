ballast_library(ballast_timeline SOURCES timeline.cc)

foreach(folder kernels parallel model optim)
  add_subdirectory(${folder})
endforeach()

ballast_library(ballast_engine SOURCES engine.cc stage.cc step_result.cc PUBLIC ballast_optim)

if(BALLAST_ENGINE_ONLY)
  return()
endif()

add_subdirectory(checkpoint)

ballast_library(ballast_training
  SOURCES balancer.cc confinement.cc from_plan.cc gpu_setup.cc
          load_reporter.cc log_lines.cc pace.cc profiler.cc query.cc report_files.cc
          steps.cc stop_request.cc training_loop.cc worker_link.cc
  PUBLIC ballast_checkpointing ballast_signals)

add_executable(ballast-trainer main.cc)
target_link_libraries(ballast-trainer PRIVATE ballast_training)
