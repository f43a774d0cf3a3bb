ballast_library(ballast_script
  SOURCES launch_script.cc
  PUBLIC ballast_files
  PRIVATE nlohmann_json::nlohmann_json)
