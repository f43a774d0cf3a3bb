#include "cli/client/model_config.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "features/layouts/flag_changes.h"
#include "formats/hugging_face/config.h"
#include "formats/hugging_face/model_folder.h"
#include "plan/model_flags.h"
#include "protocol/diagnostic.h"

namespace ballast::cli {

std::filesystem::path ModelConfigAt(const std::filesystem::path& job) {
  if (hugging_face::IsModelFolder(job)) return job / hugging_face::kConfigName;
  return hugging_face::IsModelConfig(job) ? job : std::filesystem::path();
}

absl::Status TakeArchitecture(const std::filesystem::path& config, JobInput& input) {
  ABSL_ASSIGN_OR_RETURN(hugging_face::FolderModel model, hugging_face::ReadArchitecture(config));
  const bool names_tokenizer = std::ranges::any_of(
      plan::FlagsWithRole({v1::FlagOptions::ROLE_TOKENIZER}),
      [&input](const Flag& flag) { return features::layouts::Names(input.spec, flag.name()); });
  v1::Args args = plan::SuppliedFlags(std::move(model.flags), names_tokenizer);
  args.MergeFrom(input.spec.args());
  *input.spec.mutable_args() = std::move(args);
  input.config_is_bf16 = model.is_bf16;
  for (const std::string& warning : model.warnings)
    input.diagnostics.push_back(MakeDiagnostic(v1::Diagnostic::WARNING, {}, warning));
  if (!input.spec.args().load().empty()) return absl::OkStatus();
  // Whoever has the weights at hand, or gave --load, probably meant to train them.
  const bool has_weights = hugging_face::HasWeights(config.parent_path() / ".");
  input.diagnostics.push_back(MakeDiagnostic(
      has_weights || input.lacks_weights ? v1::Diagnostic::WARNING : v1::Diagnostic::NOTE, {"load"},
      absl::StrCat(Quoted(config.string()),
                   " gives only the architecture, so the weights begin at random. To train a "
                   "model's own, give --load a folder that has them.")));
  return absl::OkStatus();
}

bool LoadsOnlyConfig(const v1::JobSpec& spec) {
  const std::filesystem::path load = spec.args().load();
  return hugging_face::IsModelFolder(load) ? !hugging_face::HasWeights(load)
                                           : hugging_face::IsModelConfig(load);
}

absl::Status TakeArchitectureOfLoad(JobInput& input) {
  const std::filesystem::path config = ModelConfigAt(input.spec.args().load());
  v1::Args& args = *input.spec.mutable_args();
  args.clear_load();
  args.clear_finetune();
  input.lacks_weights = true;
  return TakeArchitecture(config, input);
}

}  // namespace ballast::cli
