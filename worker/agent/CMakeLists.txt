ballast_library(ballast_agent
  SOURCES agent.cc coordinator_link.cc daemon.cc gpus.cc job_series.cc machine.cc metrics.cc
          stall_watch.cc status_page.cc trainer_process.cc
  PUBLIC ballast_daemon ballast_formats ballast_plan_layout ballast_task_queue)
