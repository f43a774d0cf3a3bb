ballast_library(ballast_server
  SOURCES api_service.cc attempt.cc coordinator.cc coordinator_attempts.cc daemon.cc
          job_store.cc metrics.cc scheduler.cc
          sqlite.cc worker_pool.cc worker_service.cc
  PUBLIC ballast_daemon ballast_features
  PRIVATE SQLite3::SQLite3 nlohmann_json::nlohmann_json gRPC::grpc++_reflection)
