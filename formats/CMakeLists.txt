ballast_library(ballast_formats
  SOURCES dataset.cc facts.cc indexed_tokens.cc job_spec.cc sample_order.cc settings_file.cc
          text_file.cc text_tokens.cc tokens.cc
          load_trace_writer.cc output_file.cc tensorboard.cc
  PUBLIC ballast_common ballast_layout
  PRIVATE absl::crc32c nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)
