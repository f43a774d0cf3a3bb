#include "cli/local/model_query.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/local/trainer_task.h"
#include "plan/data.h"
#include "plan/read.h"
#include "worker/agent/machine.h"

namespace ballast::cli {

absl::StatusOr<std::unique_ptr<formats::Tokenizer>> TokenizerOfModel(const Model& model,
                                                                     const Invocation& invocation) {
  v1::TokenizerPatch patch = plan::TokenizerOf(model.plan.args());
  if (invocation.Get<v1::SpecialTokenSettings>().tokenizer_hf_no_include_special_tokens())
    patch.clear_add_special_tokens();
  return formats::OpenTokenizer(patch);
}

absl::Status QueryModel(const Model& model, v1::Query query,
                        const std::function<void(const v1::TrainerReport&)>& on_report) {
  const int64_t rows = plan::ShapeOf(model.plan).vocabulary;
  for (const int id : query.tokens()) {
    if (id >= 0 && id < rows) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("The model has no token %d. Its ids go from 0 to %d.", id, rows - 1));
  }
  *query.mutable_plan() = model.plan;
  query.set_threads(agent::UsableCores());
  v1::TrainerCommand command;
  *command.mutable_query() = std::move(query);

  absl::Status status = RunTrainerTask(command, on_report);
  if (!absl::IsInternal(status)) return status;
  return absl::InternalError(
      absl::StrCat(status.message(), " The model needs 4 bytes of memory for each parameter."));
}

}  // namespace ballast::cli
