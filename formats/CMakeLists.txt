ballast_library(ballast_files
  SOURCES output_file.cc text_encoding.cc text_file.cc text_stream.cc
  PUBLIC ballast_common
  PRIVATE ZLIB::ZLIB)

foreach(folder hugging_face script tokenizer)
  add_subdirectory(${folder})
endforeach()

ballast_library(ballast_formats
  SOURCES checkpoint/folder.cc checkpoint/manifest.cc checkpoint/publisher.cc checkpoint/reader.cc
          checkpoint/slice_file.cc csv_numbers.cc csv_rows.cc dataset.cc facts.cc indexed_tokens.cc
          job_spec.cc load_facts.cc load_trace.cc load_trace_writer.cc model_flags.cc roots.cc
          sample_order.cc settings_file.cc tensorboard.cc text_tokens.cc tokens.cc
          blend.cc corpus.cc indexed_writer.cc preprocess.cc
  PUBLIC ballast_files ballast_hugging_face ballast_plan_layout ballast_script ballast_tokenizer
  PRIVATE absl::crc32c nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)
