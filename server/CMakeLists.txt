include("${PROJECT_SOURCE_DIR}/cmake/Embed.cmake")

file(GLOB page_assets CONFIGURE_DEPENDS page/assets/*.css page/assets/*.html page/assets/*.js
     page/assets/*.svg)
ballast_embed(page_assets.cc TEMPLATE page/assets.cc.in FILES ${page_assets})

ballast_library(ballast_server
  SOURCES api_service.cc attempt.cc coordinator.cc coordinator_attempts.cc coordinator_queue.cc
          daemon.cc gate.cc job_queue.cc job_store.cc metrics.cc scheduler.cc
          sqlite.cc worker_pool.cc worker_service.cc
          page/history.cc page/job_cache.cc page/json.cc page/routes.cc page_assets.cc
  PUBLIC ballast_daemon ballast_features
  PRIVATE SQLite3::SQLite3 nlohmann_json::nlohmann_json gRPC::grpc++_reflection)
