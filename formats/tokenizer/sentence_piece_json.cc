#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/escaping.h"
#include "ballast/v1/sentencepiece.pb.h"
#include "formats/tokenizer/characters.h"
#include "formats/tokenizer/description.h"
#include "nlohmann/json.hpp"

namespace ballast::formats {
namespace {

using Model = v1::SentencePieceModel;

enum PieceType { kNormal = 1, kUnknown = 2, kControl = 3, kUserDefined = 4 };
enum ModelType { kUnigram = 1, kBpe = 2 };
constexpr const char* kSpaceMark = "\u2581";

nlohmann::json ReplaceStep(const char* kind, const char* pattern, const char* content) {
  return {{"type", "Replace"}, {"pattern", {{kind, pattern}}}, {"content", content}};
}

// SentencePiece always joins the pair that makes the piece with the highest score.
nlohmann::json MergesOf(const Model& model) {
  absl::flat_hash_map<std::string_view, int> ids;
  for (int id = 0; id < model.pieces_size(); ++id) {
    if (model.pieces(id).type() == kNormal) ids[model.pieces(id).text()] = id;
  }
  std::vector<std::tuple<float, int, int, int>> pairs;
  for (const auto& [text, id] : ids) {
    for (size_t cut = NextCharacter(text, 0); cut < text.size(); cut = NextCharacter(text, cut)) {
      const auto left = ids.find(text.substr(0, cut));
      const auto right = ids.find(text.substr(cut));
      if (left != ids.end() && right != ids.end()) {
        pairs.emplace_back(-model.pieces(id).score(), id, left->second, right->second);
      }
    }
  }
  std::ranges::sort(pairs);
  nlohmann::json merges = nlohmann::json::array();
  for (const auto& [cost, id, left, right] : pairs) {
    merges.push_back(
        nlohmann::json::array({model.pieces(left).text(), model.pieces(right).text()}));
  }
  return merges;
}

nlohmann::json VocabularyOf(const Model& model) {
  const bool is_bpe = model.trainer().model_type() == kBpe;
  nlohmann::json json = {{"type", is_bpe ? "BPE" : "Unigram"},
                         {"byte_fallback", model.trainer().byte_fallback()}};
  for (int id = 0; id < model.pieces_size(); ++id) {
    const Model::Piece& piece = model.pieces(id);
    if (is_bpe) {
      json["vocab"][piece.text()] = id;
      if (piece.type() == kUnknown) json["unk_token"] = piece.text();
    } else {
      json["vocab"].push_back(nlohmann::json::array({piece.text(), piece.score()}));
      if (piece.type() == kUnknown) json["unk_id"] = id;
    }
  }
  if (is_bpe) json.update({{"fuse_unk", true}, {"merges", MergesOf(model)}});
  return json;
}

nlohmann::json NormalizersOf(const Model::Normalizer& normalizer) {
  nlohmann::json steps = nlohmann::json::array();
  if (!normalizer.precompiled_charsmap().empty()) {
    steps.push_back(
        {{"type", "Precompiled"},
         {"precompiled_charsmap", absl::Base64Escape(normalizer.precompiled_charsmap())}});
  }
  if (normalizer.remove_extra_whitespaces())
    steps.push_back(ReplaceStep("Regex", R"(\A +| +\z| +(?= ))", ""));
  if (normalizer.add_dummy_prefix())
    steps.push_back({{"type", "Prepend"}, {"prepend", kSpaceMark}});
  steps.push_back(ReplaceStep("String", " ", kSpaceMark));
  return {{"type", "Sequence"}, {"normalizers", steps}};
}

nlohmann::json DecodersOf(const Model::Normalizer& normalizer) {
  nlohmann::json steps = {
      ReplaceStep("String", kSpaceMark, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}};
  if (normalizer.add_dummy_prefix())
    steps.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  return {{"type", "Sequence"}, {"decoders", steps}};
}

nlohmann::json AddedTokensOf(const Model& model, std::vector<AddedToken> added) {
  std::erase_if(added,
                [&model](const AddedToken& token) { return token.id < model.pieces_size(); });
  for (int id = 0; id < model.pieces_size(); ++id) {
    const Model::Piece& piece = model.pieces(id);
    if (piece.type() < kUnknown || piece.type() > kUserDefined) continue;
    AddedToken& token = added.emplace_back();
    token.content = piece.text();
    token.id = id;
    token.normalized = false;
    token.special = piece.type() != kUserDefined;
  }
  std::ranges::sort(added, {}, &AddedToken::id);
  nlohmann::json list = nlohmann::json::array();
  for (const AddedToken& token : added) {
    list.push_back({{"id", token.id},
                    {"content", token.content},
                    {"normalized", token.normalized},
                    {"single_word", token.single_word},
                    {"lstrip", token.lstrip},
                    {"rstrip", token.rstrip},
                    {"special", token.special}});
  }
  return list;
}

nlohmann::json PostProcessorOf(const SpecialTokens& around, const nlohmann::json& added) {
  nlohmann::json step = {{"type", "TemplateProcessing"},
                         {"special_tokens", nlohmann::json::object()}};
  const auto add = [&](const std::vector<int32_t>& ids) {
    for (const nlohmann::json& token : added) {
      if (std::ranges::count(ids, token["id"].get<int32_t>()) == 0) continue;
      const std::string name = token["content"];
      step["single"].push_back({{"SpecialToken", {{"id", name}, {"type_id", 0}}}});
      step["special_tokens"][name] = {{"id", name}, {"ids", {token["id"]}}, {"tokens", {name}}};
    }
  };
  add(around.before);
  step["single"].push_back({{"Sequence", {{"id", "A"}, {"type_id", 0}}}});
  add(around.after);
  step["pair"] = step["single"];
  step["pair"].push_back({{"Sequence", {{"id", "B"}, {"type_id", 1}}}});
  return step;
}

}  // namespace

absl::StatusOr<std::string> SentencePieceJson(const std::string& bytes,
                                              const TokenizerConfig& config,
                                              const SpecialTokens& special_tokens) {
  Model model;
  if (!model.ParseFromString(bytes) || model.trainer().treat_whitespace_as_suffix() ||
      (model.trainer().model_type() != kUnigram && model.trainer().model_type() != kBpe)) {
    return absl::InvalidArgumentError(
        "transformers has no tokenizer like this SentencePiece model, which is neither BPE nor "
        "Unigram, or puts spaces after words. `ballast score` and `generate` take it as it is.");
  }
  const nlohmann::json added = AddedTokensOf(model, config.added);
  const nlohmann::json file = {{"version", "1.0"},
                               {"added_tokens", added},
                               {"normalizer", NormalizersOf(model.normalizer())},
                               {"post_processor", PostProcessorOf(special_tokens, added)},
                               {"decoder", DecodersOf(model.normalizer())},
                               {"model", VocabularyOf(model)}};
  return file.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace ballast::formats
