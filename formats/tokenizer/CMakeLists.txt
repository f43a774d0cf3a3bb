find_package(pcre2 10.40 CONFIG REQUIRED COMPONENTS 8BIT)
find_package(sentencepiece CONFIG REQUIRED)
find_package(utf8proc CONFIG REQUIRED)

ballast_library(ballast_tokenizer
  SOURCES added_tokens.cc bpe.cc bpe_tokenizer.cc characters.cc files.cc json_files.cc pattern.cc
          plain_tokenizers.cc save.cc sentence_piece.cc steps.cc tokenizer.cc tokenizer_json.cc
  PUBLIC ballast_files
  PRIVATE absl::flat_hash_map nlohmann_json::nlohmann_json PCRE2::8BIT sentencepiece
          utf8proc::utf8proc)
