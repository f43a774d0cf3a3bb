#include <algorithm>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/text.h"
#include "formats/tokenizer/characters.h"
#include "formats/tokenizer/description.h"
#include "formats/tokenizer/json_reading.h"

namespace ballast::formats {
namespace {

using Json = nlohmann::json;
using StepReader = absl::Status (*)(const Json& step, BpeDescription& description);

// Each normalizer may multiply a text's length, and each pre-tokenizer takes a level of the stack.
constexpr int kMaxNormalizers = 6;
constexpr int kMaxSteps = 32;
constexpr size_t kMaxPrefixBytes = 64;
constexpr size_t kMaxSpecialTokens = 64;
constexpr size_t kMaxAddedTokens = 1 << 16;

// How GPT-2 cuts words, which ByteLevel does unless `use_regex` is false.
constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

absl::Status Unsupported(std::string_view what, std::string_view name) {
  return absl::InvalidArgumentError(
      absl::StrFormat("has the %s %s, which is not supported", what, Quoted(name)));
}

// A Sequence holds its steps under `key`.
absl::Status ReadSteps(const Json& step, const char* key, StepReader read, int steps_left,
                       BpeDescription& description) {
  std::vector<const Json*> stack = {&step};
  while (!stack.empty()) {
    const Json& next = *stack.back();
    stack.pop_back();
    if (TextAt(next, "type") == "Sequence") {
      const auto& inner = next.at(key).get_ref<const Json::array_t&>();
      for (size_t i = inner.size(); i > 0; --i) stack.push_back(&inner[i - 1]);
    } else if (!next.is_null()) {
      if (--steps_left < 0) return absl::InvalidArgumentError(absl::StrCat("has too many ", key));
      ABSL_RETURN_IF_ERROR(read(next, description));
    }
  }
  return absl::OkStatus();
}

std::string ExpressionOf(const Json& step) {
  const Json& pattern = step.at("pattern");
  return pattern.contains("String") ? Pattern::Escaped(TextAt(pattern, "String"))
                                    : pattern.at("Regex").get<std::string>();
}

absl::Status ReadNormalizer(const Json& step, BpeDescription& description) {
  const std::string type = TextAt(step, "type");
  std::vector<Normalizer>& steps = description.normalizers;
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    steps.push_back(UnicodeForm(type.ends_with('C'), type.size() == 4));
  } else if (type == "Prepend") {
    std::string prefix = TextAt(step, "prepend");
    if (prefix.size() > kMaxPrefixBytes) return Unsupported("long prefix", prefix);
    steps.push_back(Prepend(std::move(prefix)));
  } else if (type == "Replace") {
    ABSL_ASSIGN_OR_RETURN(Pattern pattern, Pattern::Compile(ExpressionOf(step)));
    steps.push_back(Replace(std::move(pattern), TextAt(step, "content")));
  } else {
    return Unsupported("normalizer", type);
  }
  return absl::OkStatus();
}

absl::Status AddSplit(std::string_view expression, Keep keep, BpeDescription& description) {
  ABSL_ASSIGN_OR_RETURN(Pattern pattern, Pattern::Compile(expression));
  description.pre_tokenizers.push_back(SplitBy(std::move(pattern), keep));
  return absl::OkStatus();
}

Prefix PrefixOf(const Json& metaspace) {
  const std::string scheme = TextAt(metaspace, "prepend_scheme");
  if (scheme == "never" || !SwitchAt(metaspace, "add_prefix_space", true)) return Prefix::kNever;
  return scheme == "first" ? Prefix::kFirst : Prefix::kAlways;
}

absl::Status ReadMetaspace(const Json& step, BpeDescription& description) {
  const std::string mark = TextAt(step, "replacement");
  if (NextCharacter(mark, 0) != mark.size()) return Unsupported("Metaspace replacement", mark);
  description.pre_tokenizers.push_back(Metaspace(mark, PrefixOf(step)));
  if (!SwitchAt(step, "split", true)) return absl::OkStatus();
  const std::string escaped = Pattern::Escaped(mark);
  return AddSplit(absl::StrCat(escaped, "[^", escaped, "]*"), Keep::kAll, description);
}

absl::Status ReadPreTokenizer(const Json& step, BpeDescription& description) {
  const std::string type = TextAt(step, "type");
  // Such a step would see the bytes' spellings, which are never written out here.
  if (description.model.byte_level) return Unsupported("pre-tokenizer after ByteLevel", type);
  if (type == "ByteLevel") {
    description.model.byte_level = true;
    if (SwitchAt(step, "add_prefix_space", true)) {
      description.pre_tokenizers.push_back(Metaspace(" ", Prefix::kAlways));
    }
    if (!SwitchAt(step, "use_regex", true)) return absl::OkStatus();
    return AddSplit(kGpt2Words, Keep::kAll, description);
  }
  if (type == "Metaspace") return ReadMetaspace(step, description);
  if (type == "Digits") {
    return AddSplit(SwitchAt(step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)", Keep::kAll,
                    description);
  }
  if (type != "Split") return Unsupported("pre-tokenizer", type);
  const std::string behavior = TextAt(step, "behavior");
  if (behavior == "Isolated") return AddSplit(ExpressionOf(step), Keep::kAll, description);
  if (behavior == "MergedWithPrevious" && !SwitchAt(step, "invert")) {
    ABSL_ASSIGN_OR_RETURN(Pattern pattern, Pattern::Compile(ExpressionOf(step)));
    description.pre_tokenizers.push_back(SplitAfter(std::move(pattern)));
    return absl::OkStatus();
  }
  if (behavior != "Removed") return Unsupported("Split behavior", behavior);
  return AddSplit(ExpressionOf(step), SwitchAt(step, "invert") ? Keep::kMatches : Keep::kRest,
                  description);
}

absl::Status ReadDecoder(const Json& step, BpeDescription& description) {
  const std::string type = TextAt(step, "type");
  if (type == "Metaspace") {
    description.metaspace = TextAt(step, "replacement");
    description.strips_space = PrefixOf(step) != Prefix::kNever;
  } else if (type == "Replace" && TextAt(step, "content") == " ") {
    description.metaspace = TextAt(step.at("pattern"), "String");
  } else if (type == "Strip" && TextAt(step, "content") == " ") {
    description.strips_space = Member(step, "start") == 1;
  } else if (type != "ByteLevel" && type != "ByteFallback" && type != "Fuse") {
    return Unsupported("decoder", type);
  }
  return absl::OkStatus();
}

absl::Status AddSpecialIds(const Json& ids, std::vector<int32_t>& side) {
  for (const Json& id : ids) {
    if (side.size() == kMaxSpecialTokens)
      return absl::InvalidArgumentError("adds too many special tokens");
    ABSL_ASSIGN_OR_RETURN(side.emplace_back(), TokenIdOf(id));
  }
  return absl::OkStatus();
}

// Each step wraps the result of those before it.
absl::Status ReadPostProcessor(const Json& step, BpeDescription& description) {
  const std::string type = TextAt(step, "type");
  std::vector<int32_t> before;
  std::vector<int32_t>& after = description.special_tokens.after;
  if (type == "RobertaProcessing" || type == "BertProcessing") {
    ABSL_RETURN_IF_ERROR(AddSpecialIds(step.at("cls").at(1), before));
    ABSL_RETURN_IF_ERROR(AddSpecialIds(step.at("sep").at(1), after));
  } else if (type == "TemplateProcessing") {
    int texts = 0;
    for (const Json& piece : step.at("single")) {
      if (piece.contains("Sequence")) {
        ++texts;
        continue;
      }
      const Json& token = step.at("special_tokens").at(TextAt(piece.at("SpecialToken"), "id"));
      ABSL_RETURN_IF_ERROR(AddSpecialIds(token.at("ids"), texts == 0 ? before : after));
    }
    if (texts != 1)
      return absl::InvalidArgumentError("has a template that does not hold the text once");
  } else if (type != "ByteLevel") {
    return Unsupported("post-processor", type);
  }
  std::vector<int32_t>& all = description.special_tokens.before;
  all.insert(all.begin(), before.begin(), before.end());
  return absl::OkStatus();
}

// Older files write a merge as "a b", and newer ones as ["a", "b"].
absl::Status ReadMerge(const Json& merge, BpeModel& model) {
  using Pair = std::pair<std::string_view, std::string_view>;
  const auto text = [](const Json& value) -> std::string_view {
    return value.get_ref<const std::string&>();
  };
  const auto [left, right] = merge.is_string()
                                 ? Pair(absl::StrSplit(text(merge), absl::MaxSplits(' ', 1)))
                                 : Pair(text(merge.at(0)), text(merge.at(1)));
  const auto first = model.ids.find(left);
  const auto second = model.ids.find(right);
  const auto joined = model.ids.find(absl::StrCat(left, right));
  if (first == model.ids.end() || second == model.ids.end() || joined == model.ids.end()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("merges %s and %s, but its vocabulary lacks one or both together",
                        Quoted(left), Quoted(right)));
  }
  model.merges.push_back({first->second, second->second, joined->second});
  return absl::OkStatus();
}

absl::Status ReadModel(const Json& json, BpeModel& model) {
  // GPT-2's tokenizer.json predates this key, and so lacks it.
  const std::string type = TextAt(json, "type");
  if (type != "BPE" && !(type.empty() && json.contains("merges"))) {
    return Unsupported("model", type);
  }
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!TextAt(json, affix).empty()) return Unsupported("setting", affix);
  }
  if (const Json& dropout = Member(json, "dropout"); !dropout.is_null() && dropout != 0) {
    return Unsupported("setting", "dropout");
  }
  model.byte_fallback = SwitchAt(json, "byte_fallback");
  model.ignore_merges = SwitchAt(json, "ignore_merges");
  model.fuse_unknown = SwitchAt(json, "fuse_unk");
  const auto& vocabulary = json.at("vocab").get_ref<const Json::object_t&>();
  if (vocabulary.empty()) return absl::InvalidArgumentError("has an empty vocabulary");
  model.ids.reserve(vocabulary.size());
  for (const auto& [spelling, id] : vocabulary) {
    ABSL_ASSIGN_OR_RETURN(model.ids[spelling], TokenIdOf(id));
  }
  if (const auto unknown = model.ids.find(TextAt(json, "unk_token")); unknown != model.ids.end()) {
    model.unknown = unknown->second;
  }
  for (const Json& merge : json.at("merges")) ABSL_RETURN_IF_ERROR(ReadMerge(merge, model));
  return absl::OkStatus();
}

// As the `tokenizers` library does, it numbers them after the vocabulary, whatever ids they state.
absl::Status ReadAddedTokens(const Json& tokens, BpeDescription& description) {
  if (tokens.size() > kMaxAddedTokens) {
    return absl::InvalidArgumentError("has too many added tokens");
  }
  const auto& known = description.model.ids;
  int64_t next = std::ssize(known);
  for (const Json& entry : tokens) {
    AddedToken token = AddedTokenOf(entry);
    if (token.content.empty()) continue;
    const auto found = known.find(token.content);
    ABSL_ASSIGN_OR_RETURN(token.id, TokenIdOf(found == known.end() ? next : found->second));
    next = std::max<int64_t>(next, token.id + 1);
    description.added.push_back(std::move(token));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<BpeDescription> ParseTokenizerJson(std::string_view text,
                                                  const std::filesystem::path& path) {
  BpeDescription description;
  ABSL_RETURN_IF_ERROR(ReadJson(text, path, [&description](const Json& file) -> absl::Status {
    ABSL_RETURN_IF_ERROR(ReadModel(file.at("model"), description.model));
    ABSL_RETURN_IF_ERROR(ReadAddedTokens(Member(file, "added_tokens"), description));
    ABSL_RETURN_IF_ERROR(ReadSteps(Member(file, "normalizer"), "normalizers", ReadNormalizer,
                                   kMaxNormalizers, description));
    ABSL_RETURN_IF_ERROR(ReadSteps(Member(file, "pre_tokenizer"), "pretokenizers", ReadPreTokenizer,
                                   kMaxSteps, description));
    ABSL_RETURN_IF_ERROR(ReadSteps(Member(file, "post_processor"), "processors", ReadPostProcessor,
                                   kMaxSteps, description));
    return ReadSteps(Member(file, "decoder"), "decoders", ReadDecoder, kMaxSteps, description);
  }));
  return description;
}

}  // namespace ballast::formats
