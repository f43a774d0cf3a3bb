#include <cmath>
#include <numeric>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "cli/commands/commands.h"
#include "cli/display/output.h"
#include "cli/local/model_query.h"
#include "common/text.h"
#include "formats/files/text_file.h"
#include "plan/read.h"

namespace ballast::cli {
namespace {

constexpr int64_t kMaxScoredTextBytes = 64 << 20;

absl::StatusOr<std::vector<int32_t>> TokensToScore(const Invocation& invocation,
                                                   const Model& model) {
  const auto& settings = invocation.Get<v1::ScoreSettings>();
  std::vector<int32_t> ids;
  if (settings.has_text()) {
    ABSL_ASSIGN_OR_RETURN(const std::string text,
                          formats::ReadTextFile(settings.text(), kMaxScoredTextBytes));
    ABSL_ASSIGN_OR_RETURN(const auto tokenizer, TokenizerOfModel(model, invocation));
    ABSL_RETURN_IF_ERROR(tokenizer->EncodeDocument(text, ids));
  }
  for (const std::string_view word :
       absl::StrSplit(settings.tokens(), absl::ByAnyChar(", []\n"), absl::SkipEmpty())) {
    if (absl::SimpleAtoi(word, &ids.emplace_back())) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("%s is not a token id. Give --tokens such as 1,2,3.", Quoted(word)));
  }
  const int64_t longest = plan::ModelConfigOf(model.plan).seq_length;
  if (std::ssize(ids) >= 2 && std::ssize(ids) <= longest) return ids;
  return absl::InvalidArgumentError(absl::StrFormat(
      "The input has %s, and this model scores from 2 to %d. For a whole corpus, run a job with "
      "--skip-train.",
      Plural(std::ssize(ids), "token"), longest));
}

absl::StatusOr<ExitStatus> RunScore(const Invocation& invocation) {
  const auto& settings = invocation.Get<v1::ScoreSettings>();
  if (settings.has_tokens() == settings.has_text()) {
    return absl::InvalidArgumentError("Give either --tokens 1,2,3 or --text FILE.");
  }
  ABSL_ASSIGN_OR_RETURN(
      const Model model,
      OpenModel(invocation.operands.front(), invocation.Get<v1::AdapterSettings>().lora_load()));
  ABSL_ASSIGN_OR_RETURN(const std::vector<int32_t> ids, TokensToScore(invocation, model));
  v1::Query query;
  query.mutable_tokens()->Assign(ids.begin(), ids.end());
  query.set_with_logits(settings.logits());
  v1::Scores scores;
  ABSL_RETURN_IF_ERROR(QueryModel(model, query, [&scores](const v1::TrainerReport& report) {
    scores.MergeFrom(report.scores());
  }));
  const double loss = -std::accumulate(scores.logprobs().begin(), scores.logprobs().end(), 0.0) /
                      scores.logprobs_size();
  scores.set_perplexity(std::exp(loss));
  if (invocation.json()) {
    PrintJson(scores);
    return kDone;
  }
  std::vector<std::vector<std::string>> rows = {{"TOKEN", "LOGPROB"}};
  for (int i = 0; i < scores.logprobs_size(); ++i) {
    rows.push_back(
        {absl::StrFormat("%d", ids[i + 1]), absl::StrFormat("%.4f", scores.logprobs(i))});
  }
  PrintTable(rows);
  PrintLine(absl::StrFormat("\nMean loss %.4f, perplexity %.2f.", loss, scores.perplexity()));
  return kDone;
}

}  // namespace

Command ScoreCommand() {
  return {.name = "score",
          .summary = "Prints a model's log-probability of each token, and the perplexity.",
          .example = "ckpt --text notes.txt",
          .operand = Operand::kPath,
          .path = {"MODEL", "a checkpoint, a Hugging Face folder or a PEFT folder"},
          .options = {v1::ScoreSettings::descriptor(), v1::AdapterSettings::descriptor(),
                      v1::SpecialTokenSettings::descriptor()},
          .run = RunScore};
}

}  // namespace ballast::cli
