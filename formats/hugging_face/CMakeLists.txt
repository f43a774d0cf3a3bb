ballast_library(ballast_hugging_face
  SOURCES architecture.cc config.cc description.cc expert_rules.cc export.cc families.cc
          folder_weights.cc json_file.cc model_folder.cc new_folder.cc rotary_rule.cc rules.cc
          safetensors.cc tensor_table.cc weights_writer.cc
  PUBLIC ballast_files ballast_tokenizer ballast_plan_layout
  PRIVATE nlohmann_json::nlohmann_json)
