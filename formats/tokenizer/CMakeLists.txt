ballast_library(ballast_tokenizer
  SOURCES tokenizer.cc
  PUBLIC ballast_files
  PRIVATE nlohmann_json::nlohmann_json)
