#include "formats/tokenizer/save.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "formats/tokenizer/copy.h"
#include "formats/tokenizer/description.h"
#include "formats/tokenizer/json_reading.h"
#include "nlohmann/json.hpp"

namespace ballast::formats {
namespace {

using Json = nlohmann::json;

// This class takes tokenizer.json as it is. A family's own class may rebuild the steps.
constexpr const char* kJsonClass = "PreTrainedTokenizerFast";

// Applies `change` to a JSON file of the copy, which it makes if need be. A file that is not
// changed stays as it was.
absl::Status EditJson(const TokenizerFiles& source, const char* name, NamedFiles& files,
                      absl::FunctionRef<void(Json&)> change) {
  const std::string text = files.contains(name) ? files[name] : "{}";
  return ReadJson(text, source.Beside(name), [&](const Json& before) {
    Json after = before;
    change(after);
    files[name] = after == before ? text : after.dump(2) + "\n";
    return absl::OkStatus();
  });
}

void DescribeAsPlainJson(const TokenizerConfig& config, Json& settings) {
  settings["tokenizer_class"] = kJsonClass;
  settings.emplace("clean_up_tokenization_spaces", false);
  for (const auto& [role, spelling] : config.roles) settings.emplace(role, spelling);
}

SavedTokenizer SavePlainTokenizer(const v1::TokenizerPatch& patch) {
  SavedTokenizer saved{.end_of_document = MakePlainTokenizer(patch)->end_of_document()};
  if (patch.type() == "NullTokenizer") return saved;
  Json settings = Json::object();
  DescribeAsPlainJson({.roles = {{"eos_token", "<|endoftext|>"}}}, settings);
  saved.files = {{"tokenizer.json", ByteTokenizerJson()},
                 {kTokenizerConfigName, settings.dump(2) + "\n"}};
  return saved;
}

}  // namespace

absl::StatusOr<SavedTokenizer> SaveTokenizer(const v1::TokenizerPatch& patch) {
  if (!HasFiles(patch)) return SavePlainTokenizer(patch);
  ABSL_ASSIGN_OR_RETURN(const TokenizerFiles source, LocateTokenizer(patch));
  ABSL_ASSIGN_OR_RETURN(const TokenizerConfig config, ReadTokenizerConfig(source));
  ABSL_ASSIGN_OR_RETURN(const auto tokenizer, OpenTokenizerFiles(source, config));
  SavedTokenizer saved;
  ABSL_ASSIGN_OR_RETURN(saved.files, CopyTokenizer(patch));
  saved.end_of_document =
      patch.has_end_of_document() ? patch.end_of_document() : tokenizer->end_of_document();
  const std::string end = tokenizer->SpellingOf(saved.end_of_document);
  const auto named_end = config.roles.find("eos_token");
  saved.end_is_changed = named_end != config.roles.end() && named_end->second != end &&
                         saved.end_of_document != tokenizer->end_of_document();

  // A family's class is kept, unless its code came with the tokenizer: that is not copied.
  bool keeps_class = !config.class_name.empty() && config.class_name != "SentencePieceBackend";
  const bool is_model = source.format == TokenizerFiles::Format::kSentencePiece;
  ABSL_RETURN_IF_ERROR(EditJson(source, kTokenizerConfigName, saved.files, [&](Json& settings) {
    if (settings.erase("auto_map") > 0 || settings.contains(kConvertedKey)) keeps_class = false;
    if (!keeps_class) DescribeAsPlainJson(config, settings);
    if (!keeps_class && is_model) settings[kConvertedKey] = true;
    const bool sets_end = saved.end_is_changed ||
                          (named_end == config.roles.end() &&
                           (!keeps_class || saved.end_of_document != tokenizer->end_of_document()));
    if (sets_end && !end.empty()) settings["eos_token"] = end;
  }));
  if (const char* roles = "special_tokens_map.json"; saved.files.contains(roles)) {
    ABSL_RETURN_IF_ERROR(EditJson(source, roles, saved.files, [&](Json& file) {
      if (saved.end_is_changed && !end.empty()) file["eos_token"] = end;
    }));
  }
  if (!is_model) {
    ABSL_ASSIGN_OR_RETURN(saved.files["tokenizer.json"], ReadTokenizerJson(source, config));
  } else if (!keeps_class) {
    const std::string model = saved.files["tokenizer.model"];
    ABSL_ASSIGN_OR_RETURN(saved.files["tokenizer.json"],
                          SentencePieceJson(model, config, tokenizer->special_tokens()));
  }
  return saved;
}

}  // namespace ballast::formats
