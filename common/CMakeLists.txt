ballast_library(ballast_task_queue SOURCES task_queue.cc PUBLIC Threads::Threads)

if(BALLAST_ENGINE_ONLY)
  return()
endif()

ballast_library(ballast_common
  SOURCES address.cc flags.cc log_line.cc message_socket.cc text.cc
  PUBLIC ballast_messages absl::statusor absl::status_macros absl::strings absl::str_format
         absl::synchronization absl::time
  PRIVATE utf8_range::utf8_validity)

ballast_library(ballast_signals SOURCES signals.cc PUBLIC Threads::Threads)

ballast_library(ballast_plan_layout
  SOURCES plan_layout.cc
  PUBLIC ballast_layout ballast_messages)

ballast_library(ballast_daemon
  SOURCES channel.cc credentials.cc http_server.cc logging.cc subprocess.cc version.cc
  PUBLIC ballast_common ballast_services ballast_signals prometheus-cpp::core
  PRIVATE httplib::httplib nlohmann_json::nlohmann_json OpenSSL::SSL spdlog::spdlog)
set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS BALLAST_VERSION="${PROJECT_VERSION}")
