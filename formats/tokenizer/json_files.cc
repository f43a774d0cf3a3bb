// The JSON files beside a tokenizer, and the tokenizer.json of those that come without one.
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/text.h"
#include "formats/files/text_file.h"
#include "formats/tokenizer/characters.h"
#include "formats/tokenizer/description.h"
#include "formats/tokenizer/json_reading.h"

namespace ballast::formats {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* kEndOfText = "<|endoftext|>";

absl::Status ReadIfThere(const fs::path& path, absl::FunctionRef<absl::Status(const Json&)> read) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, kMaxTokenizerFileBytes));
  return ReadJson(text, path, read);
}

absl::Status ReadRoles(const Json& file, TokenizerConfig& config) {
  for (const char* role : {"bos_token", "eos_token", "pad_token", "unk_token"}) {
    const Json& token = Member(file, role);
    std::string spelling = token.is_object() ? TextAt(token, "content") : TextAt(file, role);
    if (!spelling.empty()) config.roles.emplace(role, std::move(spelling));
  }
  return absl::OkStatus();
}

absl::Status ReadSettings(const Json& file, TokenizerConfig& config) {
  config.class_name = TextAt(file, "tokenizer_class");
  config.adds_bos = SwitchAt(file, "add_bos_token", config.class_name.starts_with("Llama"));
  config.adds_eos = SwitchAt(file, "add_eos_token");
  for (const auto& entry : Member(file, "added_tokens_decoder").items()) {
    int64_t id = -1;
    if (!absl::SimpleAtoi(entry.key(), &id)) id = -1;
    config.added.push_back(AddedTokenOf(entry.value()));
    ABSL_ASSIGN_OR_RETURN(config.added.back().id, TokenIdOf(id));
  }
  return ReadRoles(file, config);
}

std::string ByteLevelJson(Json ids, Json merges, bool splits_words) {
  const Json step = {{"type", "ByteLevel"},
                     {"add_prefix_space", false},
                     {"trim_offsets", true},
                     {"use_regex", splits_words}};
  Json file = {{"version", "1.0"}, {"pre_tokenizer", step}, {"decoder", step}};
  file["added_tokens"] = Json::array();
  if (ids.contains(kEndOfText)) {
    file["added_tokens"].push_back({{"id", ids[kEndOfText]},
                                    {"content", kEndOfText},
                                    {"single_word", false},
                                    {"lstrip", false},
                                    {"rstrip", false},
                                    {"normalized", false},
                                    {"special", true}});
  }
  file["model"]["type"] = "BPE";
  file["model"]["vocab"] = std::move(ids);
  file["model"]["merges"] = std::move(merges);
  return file.dump();
}

absl::StatusOr<Json> ReadMerges(const fs::path& path, const Json& ids) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, kMaxTokenizerFileBytes));
  Json merges = Json::array();
  int64_t number = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    if ((++number == 1 && line.starts_with("#version")) || line.empty()) continue;
    const std::vector<std::string> pair = absl::StrSplit(line, ' ');
    if (pair.size() != 2 || !ids.contains(pair[0]) || !ids.contains(pair[1]) ||
        !ids.contains(pair[0] + pair[1])) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s, line %d: %s does not join two tokens of the vocabulary into a third. Use the merges "
          "that came with the vocabulary.",
          Quoted(path.string()), number, Quoted(line)));
    }
    merges.emplace_back(line);
  }
  return merges;
}

}  // namespace

absl::Status ReadJson(std::string_view text, const fs::path& path,
                      absl::FunctionRef<absl::Status(const Json&)> read) {
  std::string fault;
  try {
    const absl::Status status = read(Json::parse(text));
    if (status.ok()) return absl::OkStatus();
    fault = absl::StrFormat("%s. Use another tokenizer", status.message());
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();  // It starts with the library's code in brackets.
    fault =
        absl::StrFormat("is damaged, or no tokenizer's file: %s. Check the path, or copy it again",
                        Shortened(Printable(what.substr(what.find(' ') + 1)), 160));
  }
  return absl::InvalidArgumentError(absl::StrFormat("%s %s.", Quoted(path.string()), fault));
}

const Json& Member(const Json& object, const char* key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

std::string TextAt(const Json& object, const char* key) {
  const Json& value = Member(object, key);
  return value.is_null() ? "" : value.get<std::string>();
}

bool SwitchAt(const Json& object, const char* key, bool otherwise) {
  const Json& value = Member(object, key);
  return value.is_null() ? otherwise : value.get<bool>();
}

absl::StatusOr<int32_t> TokenIdOf(const Json& value) {
  const int64_t id = value.is_number_integer() ? value.get<int64_t>() : -1;
  if (id >= 0 && id < kMaxTokenIds) return static_cast<int32_t>(id);
  return absl::InvalidArgumentError(
      absl::StrFormat("has an id that is no whole number from 0 to %d", kMaxTokenIds - 1));
}

AddedToken AddedTokenOf(const Json& object) {
  const bool special = SwitchAt(object, "special");
  return {.content = TextAt(object, "content"),
          .normalized = SwitchAt(object, "normalized", !special),
          .single_word = SwitchAt(object, "single_word"),
          .lstrip = SwitchAt(object, "lstrip"),
          .rstrip = SwitchAt(object, "rstrip"),
          .special = special};
}

absl::StatusOr<TokenizerConfig> ReadTokenizerConfig(const TokenizerFiles& files) {
  TokenizerConfig config;
  ABSL_RETURN_IF_ERROR(ReadIfThere(files.Beside(kTokenizerConfigName),
                                   [&](const Json& file) { return ReadSettings(file, config); }));
  ABSL_RETURN_IF_ERROR(ReadIfThere(files.Beside("special_tokens_map.json"),
                                   [&](const Json& file) { return ReadRoles(file, config); }));
  // A config.json may belong to something else, so errors in it are ignored.
  ReadIfThere(files.Beside("config.json"), [&](const Json& file) {
    const Json& ends = Member(file, "eos_token_id");
    const auto id = TokenIdOf(ends.is_array() && !ends.empty() ? ends.front() : ends);
    if (id.ok()) config.end_id = *id;
    return absl::OkStatus();
  }).IgnoreError();
  return config;
}

absl::StatusOr<std::string> ReadTokenizerJson(const TokenizerFiles& files,
                                              const TokenizerConfig& config) {
  ABSL_ASSIGN_OR_RETURN(std::string text, ReadTextFile(files.path, kMaxTokenizerFileBytes));
  if (files.format == TokenizerFiles::Format::kJson) return text;
  // The two files do not say how text is pre-tokenized, and other classes differ from GPT-2.
  if (!config.class_name.empty() && !config.class_name.starts_with("GPT2")) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is the vocabulary of a %s, not of GPT-2's tokenizer. Use its tokenizer.json.",
        Quoted(files.path.string()), Quoted(config.class_name)));
  }
  Json ids = Json::object();
  ABSL_RETURN_IF_ERROR(ReadJson(text, files.path, [&ids](const Json& file) -> absl::Status {
    for (const auto& [spelling, id] : file.get_ref<const Json::object_t&>()) {
      ABSL_ASSIGN_OR_RETURN(ids[spelling], TokenIdOf(id));
    }
    return absl::OkStatus();
  }));
  ABSL_ASSIGN_OR_RETURN(Json merges, ReadMerges(files.merges, ids));
  return ByteLevelJson(std::move(ids), std::move(merges), /*splits_words=*/true);
}

std::string ByteTokenizerJson() {
  Json ids;
  for (int byte = 0; byte < 256; ++byte) ids[SpellingOfByte(byte)] = byte;
  ids[kEndOfText] = 256;
  return ByteLevelJson(std::move(ids), Json::array(), /*splits_words=*/false);
}

}  // namespace ballast::formats
