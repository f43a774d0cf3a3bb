#include "preflight/data_facts.h"

#include <new>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "data/conversations/conversation_set.h"
#include "data/dataset.h"
#include "data/document_order.h"
#include "formats/files/retry.h"
#include "preflight/load_facts.h"

namespace ballast::preflight {

namespace {

absl::Status AddText(const DataConfig& config, v1::Facts& facts) {
  ABSL_ASSIGN_OR_RETURN(const data::Dataset dataset, data::Dataset::Open(config));
  if (facts.has_checkpoint()) {
    for (v1::DataFingerprint& source : dataset.Fingerprints())
      *facts.add_data() = std::move(source);
  }
  if (config.shuffles_documents && dataset.MostDocuments() > data::kShuffledDocuments) {
    AddDiagnostic(v1::Diagnostic::NOTE, {config.sources.front().flag},
                  absl::StrFormat("Documents are shuffled among their nearest %s, and in Megatron "
                                  "among all. Samples are shuffled among all in both. If a sample "
                                  "should mix distant documents, shuffle the corpus.",
                                  FormatCount(data::kShuffledDocuments)),
                  facts);
  }
  facts.set_data_bytes(dataset.ResidentBytes());
  facts.set_epoch_samples(dataset.EpochSamples());
  for (const int64_t tokens : dataset.SplitTokensBySource()) facts.add_split_tokens(tokens);
  return absl::OkStatus();
}

absl::Status AddConversations(const DataConfig& config, v1::Facts& facts) {
  ABSL_ASSIGN_OR_RETURN(const auto set, data::ConversationSet::Open(config));
  if (facts.has_checkpoint()) {
    ABSL_ASSIGN_OR_RETURN(const auto fingerprints, set.Fingerprints());
    facts.mutable_data()->Assign(fingerprints.begin(), fingerprints.end());
  }
  for (const std::string& warning : set.tally().Warnings())
    AddDiagnostic(v1::Diagnostic::WARNING, {config.sources.front().flag}, warning, facts);
  facts.set_data_bytes(set.ResidentBytes());
  facts.set_epoch_samples(set.RowsIn(layout::kTrain));
  facts.set_longest_row(set.LongestRow());
  for (const layout::Split split : {layout::kTrain, layout::kValidation, layout::kTest})
    facts.add_split_rows(set.RowsIn(split));
  return absl::OkStatus();
}

// Oversized data gets an error that names it, and does not end the check.
absl::Status TryToAdd(const DataConfig& config, v1::Facts& facts) try {
  return config.chat ? AddConversations(config, facts) : AddText(config, facts);
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError(
      "The data does not fit in memory. Preprocess it into a .bin/.idx pair.");
}

}  // namespace

void AddDataFacts(const v1::Args& args, const v1::TokenizerPatch& tokenizer,
                  const std::string& loaded_template, MissingFiles missing, v1::Facts& facts) {
  // The rules report data flags that cannot be parsed.
  absl::StatusOr<DataConfig> config = plan::DataConfigOf(args, tokenizer);
  if (args.mock_data() || !config.ok() || config->sources.empty()) return;
  config->checks_whole_index = true;
  if (config->chat) {
    config->chat->loaded_template = loaded_template;
    if (config->chat->date.empty() && Resumes(args, facts))
      config->chat->date = facts.checkpoint().chat_template_date();
  }
  absl::Status status;
  formats::RetryFor(RetrySeconds(args, missing), [&] {
    status = TryToAdd(*config, facts);
    return !absl::IsUnavailable(status);
  });
  if (absl::IsNotFound(status) && missing == MissingFiles::kUnknown) {
    facts.set_data_unknown(status.message());
  } else {
    facts.set_data_error(status.message());
  }
}

}  // namespace ballast::preflight
