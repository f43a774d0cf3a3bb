#include "cli/local/step_samples.h"

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "data/conversations/conversation_set.h"
#include "data/dataset.h"
#include "formats/chat/template_files.h"
#include "formats/checkpoint/assets.h"
#include "formats/checkpoint/folder.h"
#include "formats/checkpoint/manifest.h"
#include "formats/tokenizer/copy.h"
#include "formats/tokenizer/files.h"
#include "plan/batch_sizes.h"
#include "plan/read.h"
#include "preflight/frozen_facts.h"
#include "preflight/load_facts.h"

namespace ballast::cli {
namespace {

absl::StatusOr<int64_t> FirstRowOfStep(const v1::Plan& plan, const BatchSchedule& batches,
                                       int64_t step) {
  const v1::Args& args = plan.args();
  if (step > args.train_iters()) {
    return absl::OutOfRangeError(
        absl::StrFormat("The job ends at step %d. Lower --step.", args.train_iters()));
  }
  const v1::TrainingProgress& start = plan.resumes_from();
  if (step > start.iteration())
    return batches.Advance(start.consumed_samples(), step - 1 - start.iteration());
  // The last step of the last epoch may be short.
  const int64_t missing = batches.Advance(0, start.iteration()) - start.consumed_samples();
  const bool has_ended = args.has_num_epochs() && start.iteration() == args.train_iters();
  if (missing == 0 || (has_ended && missing > 0 && missing < args.global_batch_size()))
    return batches.Advance(0, step - 1);
  return absl::FailedPreconditionError(absl::StrFormat(
      "The run had another global batch size before step %d, where this job starts. Name the job "
      "that took step %d.",
      start.iteration() + 1, step));
}

}  // namespace

absl::StatusOr<DataConfig> DataOfJob(const v1::Plan& plan, const std::string& job_id) {
  const v1::Args& args = plan.args();
  ABSL_ASSIGN_OR_RETURN(DataConfig config, plan::DataConfigOf(args, plan::TokenizerOf(plan)));
  // A job's own checkpoint has what it trained with, even if what it loaded has been pruned since.
  const auto saved = checkpoint::ListCheckpoints(args.save());
  for (const std::filesystem::path& own : saved.value_or(std::vector<std::filesystem::path>())) {
    const absl::StatusOr<v1::CheckpointManifest> manifest = checkpoint::ReadManifest(own);
    if (!manifest.ok() || manifest->job_id() != job_id) continue;
    if (formats::HasFiles(config.tokenizer)) {
      config.tokenizer = formats::WithCopyAt(own / checkpoint::kTokenizerFolder, config.tokenizer)
                             .value_or(config.tokenizer);
    }
    if (!config.chat) return config;
    config.chat->loaded_template = chat::TemplateIn(own);
    config.chat->date = manifest->chat_template_date();
    return config;
  }
  if (!config.chat) return config;
  v1::Facts facts;
  constexpr auto kMissing = preflight::MissingFiles::kUnknown;
  const std::filesystem::path loaded = preflight::AddLoadFacts(args, kMissing, facts);
  config.chat->loaded_template =
      chat::TemplateIn(preflight::AddFrozenFacts(args, loaded, kMissing, facts));
  if (config.chat->date.empty() && plan.has_resumes_from())
    config.chat->date = facts.checkpoint().chat_template_date();
  return config;
}

absl::Status ReadStepSamples(const v1::Plan& plan, const DataConfig& config, int64_t step,
                             absl::FunctionRef<void(int64_t, const layout::Samples&)> visit) {
  ABSL_ASSIGN_OR_RETURN(const BatchSchedule batches, plan::BatchScheduleOf(plan.args()));
  ABSL_ASSIGN_OR_RETURN(const int64_t first, FirstRowOfStep(plan, batches, step));
  int64_t end = first + batches.SizeAt(first);
  if (config.chat) {
    ABSL_ASSIGN_OR_RETURN(const auto set, data::ConversationSet::Open(config));
    if (plan.args().has_num_epochs())
      end = std::min(end, SamplesInEpochs(plan.args().num_epochs(), set.RowsIn(layout::kTrain)));
    for (int64_t row = first; row < end; ++row) {
      layout::Samples samples;
      ABSL_RETURN_IF_ERROR(set.AppendRow(layout::kTrain, row, samples));
      visit(row, samples);
    }
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(const auto dataset, data::Dataset::Open(config));
  std::vector<int64_t> ids(config.seq_length + 1);
  for (int64_t row = first; row < end; ++row) {
    ABSL_RETURN_IF_ERROR(dataset.ReadSample(layout::kTrain, row, ids));
    visit(row, {.ids = {ids.begin(), ids.end()}, .lengths = {std::ssize(ids)}});
  }
  return absl::OkStatus();
}

}  // namespace ballast::cli
