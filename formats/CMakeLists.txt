ballast_library(ballast_formats
  SOURCES checkpoint/folder.cc checkpoint/manifest.cc checkpoint/publisher.cc checkpoint/reader.cc
          checkpoint/slice_file.cc csv_numbers.cc csv_rows.cc dataset.cc facts.cc indexed_tokens.cc
          job_spec.cc load_trace.cc load_trace_writer.cc output_file.cc roots.cc sample_order.cc
          settings_file.cc tensorboard.cc text_file.cc text_tokens.cc tokens.cc
  PUBLIC ballast_common ballast_layout
  PRIVATE absl::crc32c nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)
