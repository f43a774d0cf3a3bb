ballast_library(ballast_hugging_face
  SOURCES model_folder.cc
  PUBLIC ballast_files ballast_tokenizer ballast_plan_layout
  PRIVATE nlohmann_json::nlohmann_json)
