ballast_library(ballast_agent
  SOURCES agent.cc coordinator_link.cc daemon.cc job_series.cc machine.cc metrics.cc trainer_process.cc
  PUBLIC ballast_daemon ballast_formats ballast_task_queue)
