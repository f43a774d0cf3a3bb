#include "formats/megatron/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "formats/megatron/folder.h"
#include "formats/megatron/model_shape.h"
#include "formats/megatron/refusal.h"
#include "formats/megatron/saved_tokenizer.h"
#include "layout/digest.h"
#include "plan/config/optimizer.h"
#include "plan/data.h"
#include "plan/megatron_manifest.h"

namespace ballast::megatron {
namespace {

// Splits "layers.0.experts.3.up.weight" into "layers.0.experts.*.up.weight" and 3.
std::pair<std::string, int> WithoutExpert(std::string name) {
  constexpr std::string_view kExperts = ".experts.";
  const size_t found = name.find(kExperts);
  if (found == std::string::npos) return {name, 0};
  const size_t start = found + kExperts.size();
  const size_t length = name.find('.', start) - start;
  int expert = 0;
  if (!absl::SimpleAtoi(name.substr(start, length), &expert)) expert = -1;
  return {name.replace(start, length, "*"), expert};
}

// The bound is one unit in bf16's last place, or fp16's smallest number.
bool RoundsTo(float master, float weight) {
  return master == weight || (std::isnan(master) && std::isnan(weight)) ||
         std::abs(master - weight) <= std::abs(master) * 0x1p-7F + 0x1p-24F;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Checkpoint>> Checkpoint::Open(const std::filesystem::path& folder,
                                                             Parts parts) {
  auto checkpoint = std::make_unique<Checkpoint>();
  checkpoint->folder_ = folder;
  checkpoint->parts_ = parts;
  std::error_code ignored;
  const bool is_dist = std::ranges::any_of(
      std::array{kMetadataName, "metadata.json", "common.pt", "__0_0.distcp"},
      [&](const char* name) { return std::filesystem::exists(folder / name, ignored); });
  ABSL_ASSIGN_OR_RETURN(checkpoint->store_,
                        is_dist ? OpenDistStore(folder) : OpenTorchStore(folder));
  ABSL_RETURN_IF_ERROR(checkpoint->ReadModel());
  checkpoint->ReadProgress();
  if (parts == Parts::kWeights || !checkpoint->manifest_.has_progress()) return checkpoint;
  absl::Status found = checkpoint->FindOptimizer();
  if (found.ok()) return checkpoint;
  if (!absl::IsUnimplemented(found)) return found;
  const bool has_schedule = !checkpoint->store_->common()["opt_param_scheduler"].is_none();
  checkpoint->Warn(
      absl::StrFormat("gives its weights, its step and its consumed samples, but its optimizer "
                      "state is left, since %s. A job goes on with fresh moments%s. To count from "
                      "step 0 instead, add --finetune.",
                      found.message(),
                      has_schedule ? "" : ", and begins its learning-rate schedule again"),
      checkpoint->resume_warnings_);
  return checkpoint;
}

int Checkpoint::ranks() const {
  return static_cast<int>(std::min<int64_t>(saved_->Count("world_size", 1), INT32_MAX));
}

void Checkpoint::Warn(std::string_view what, std::vector<std::string>& warnings) const {
  warnings.emplace_back(Refusal(folder_, what).message());
}

absl::Status Checkpoint::ReadModel() {
  const Value& common = store_->common();
  saved_.emplace(common["args"]);
  if (saved_->empty()) {
    return Refusal(folder_,
                   "has no saved arguments to say what its model is. Use a checkpoint that "
                   "Megatron-LM's training loop wrote, or convert it to a Hugging Face folder.");
  }
  if (common["checkpoint_version"].Number().value_or(3) < 3) {
    return Refusal(folder_,
                   "has a checkpoint_version below 3. Load and save it in a later Megatron.");
  }
  absl::StatusOr<JobFlags> flags = JobFlagsOf(*saved_, common["opt_param_scheduler"]);
  const absl::StatusOr<layout::ModelShape> shape =
      flags.ok() ? ShapeOfSaved(flags->args) : flags.status();
  if (!shape.ok()) return Refusal(folder_, shape.status().message());
  for (const std::string& warning : flags->warnings) Warn(warning, warnings_);
  if (!flags->lacking.empty()) {
    Warn(absl::StrFormat("was trained with %s, which Ballast lacks, so a job goes on without.",
                         Shortened(absl::StrJoin(flags->lacking, ", "), 600)),
         resume_warnings_);
  }
  manifest_.set_job_id(plan::kMegatronJobId);
  *manifest_.mutable_args() = std::move(flags->args);
  manifest_.set_parameters(layout::CountParameters(*shape));
  return store_->FindModel(model_.emplace(*shape), *saved_);
}

void Checkpoint::ReadProgress() {
  const Value& common = store_->common();
  const int64_t iteration = common["iteration"].Count().value_or(0);
  if (iteration == 0 || iteration > INT32_MAX || (folder_ / "").native().ends_with("/release/"))
    return;
  v1::TrainingProgress& progress = *manifest_.mutable_progress();
  progress.set_iteration(iteration);
  // Without a count of samples, Megatron too takes every step to have been whole.
  const int64_t consumed = saved_->Count("consumed_train_samples", 0);
  progress.set_consumed_samples(consumed > 0 ? consumed
                                             : iteration * manifest_.args().global_batch_size());
  // The scheduler's steps are samples. It is saved only with the optimizer.
  progress.set_scheduled_samples(common["opt_param_scheduler"]["num_steps"].Count().value_or(0));
}

absl::Status Checkpoint::FindOptimizer() {
  if (store_->common()["optimizer"].is_none()) return StateIsLeft("none was saved");
  if (saved_->IsOn("optimizer") && saved_->Text("optimizer") != "adam")
    return StateIsLeft(absl::StrCat("it is that of ", saved_->Shown("optimizer")));
  // These keep the state in other types or scales than fp32's.
  for (const char* name : {"use_precision_aware_optimizer", "quant_states", "reuse_fp32_param"}) {
    if (saved_->IsOn(name)) return StateIsLeft(absl::StrCat("of ", saved_->Shown(name)));
  }
  ABSL_ASSIGN_OR_RETURN(const int64_t steps, store_->FindAdamState());
  // One sample tells early whether the state is these weights'. The rest is compared as it is read.
  const Parameter& sample =
      model_->parameters[model_->logical.at("layers.0.attention.output.weight").parameter];
  std::vector<float> values(std::min<int64_t>(sample.columns, 16));
  ABSL_ASSIGN_OR_RETURN(const bool agrees, ReadMasters(sample, 0, 0, values));
  if (!agrees) return StateIsLeft("its master weights are not the model's");
  manifest_.set_optimizer_steps(steps);
  manifest_.add_optimizer_files();
  return absl::OkStatus();
}

std::string Checkpoint::FindTokenizer() {
  if (saved_->Text("tokenizer_type") == "NullTokenizer") return "";
  const std::optional<v1::TokenizerPatch> found = FindSavedTokenizer(*saved_, folder_);
  if (!found) {
    return absl::StrFormat(
        "%s was trained with %s, whose files are not here, so its model reads token ids. Name them "
        "in the job, or copy them beside its iter_ folders.",
        Quoted(folder_.string()), saved_->Shown("tokenizer_type"));
  }
  v1::Args& args = *manifest_.mutable_args();
  args.clear_vocab_size();
  plan::SetTokenizerFiles(*found, args);
  return "";
}

absl::StatusOr<bool> Checkpoint::ReadArray(Array array, const Parameter& parameter, int expert,
                                           int64_t first, std::span<float> values) {
  Opened& opened = opened_[array];
  if (opened.parameter != &parameter || opened.expert != expert) {
    ABSL_ASSIGN_OR_RETURN(Pieces pieces, store_->PiecesOf(array, parameter, expert));
    opened = {&parameter, expert, std::move(pieces)};
  }
  if (array == kMasterWeights && opened.pieces.empty()) return false;
  const absl::Status status = ReadPieces(opened.pieces, parameter.columns, first, values);
  if (absl::IsOutOfRange(status)) {
    return Damaged(
        folder_, absl::StrCat("lacks a part of the optimizer state of ", parameter.Shown(expert)));
  }
  ABSL_RETURN_IF_ERROR(status);
  return true;
}

absl::StatusOr<bool> Checkpoint::ReadMasters(const Parameter& parameter, int expert, int64_t first,
                                             std::span<float> values) {
  ABSL_RETURN_IF_ERROR(ReadArray(kModelWeights, parameter, expert, first, values).status());
  const std::vector<float> weights(values.begin(), values.end());
  ABSL_ASSIGN_OR_RETURN(const bool are_kept,
                        ReadArray(kMasterWeights, parameter, expert, first, values));
  return !are_kept || std::ranges::equal(values, weights, RoundsTo);
}

absl::Status Checkpoint::ReadRun(std::string_view kind, const Parameter& parameter, int expert,
                                 int64_t first, std::span<float> values) {
  const bool has_state = parameter.is_trained && !manifest_.optimizer_files().empty();
  if (kind == kExpAvg || kind == kExpAvgSq) {
    if (!has_state) return Refusal(folder_, "has no optimizer state to take. Add --no-load-optim.");
    const Array moment = kind == kExpAvg ? kFirstMoment : kSecondMoment;
    return ReadArray(moment, parameter, expert, first, values).status();
  }
  if (!has_state) return ReadArray(kModelWeights, parameter, expert, first, values).status();
  ABSL_ASSIGN_OR_RETURN(const bool agrees, ReadMasters(parameter, expert, first, values));
  if (agrees) return absl::OkStatus();
  return Refusal(folder_, absl::StrFormat("has master weights for %s that are not the model's, so "
                                          "its optimizer state is damaged or in an unknown order. "
                                          "Add --no-load-optim to take the weights alone.",
                                          parameter.Shown(expert)));
}

absl::Status Checkpoint::Read(std::string_view kind, const std::string& name, int64_t first,
                              std::span<float> values) {
  const auto [pattern, expert] = WithoutExpert(name);
  const auto found = model_->logical.find(pattern);
  const Parameter* const parameter =
      found == model_->logical.end() ? nullptr : &model_->parameters[found->second.parameter];
  if (parameter == nullptr || expert < 0 || expert >= parameter->copies() || first < 0 ||
      first + std::ssize(values) > found->second.rows * parameter->columns) {
    return Refusal(folder_,
                   absl::StrFormat("lacks %s of %s from %d on, so it holds another "
                                   "model. Check --load.",
                                   Plural(std::ssize(values), "element"), Quoted(name), first));
  }
  const LogicalRows& rows = found->second;
  const int64_t run = rows.run * parameter->columns;
  while (!values.empty()) {
    const int64_t start = (first / run * rows.stride + rows.first) * parameter->columns;
    const int64_t count = std::min(run - first % run, std::ssize(values));
    ABSL_RETURN_IF_ERROR(
        ReadRun(kind, *parameter, expert, start + first % run, values.first(count)));
    values = values.subspan(count);
    first += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Checkpoint::Bytes() const {
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::filesystem::path> files, FilesOf(folder_));
  int64_t total = 0;
  for (const std::filesystem::path& file : files) {
    ABSL_ASSIGN_OR_RETURN(const int64_t size, SizeOfFile(folder_ / file));
    total += size;
  }
  return total;
}

absl::StatusOr<uint64_t> Checkpoint::Digest() {
  constexpr int64_t kElementsAtOnce = 1 << 18;
  uint64_t digest = 0;
  std::vector<float> values;
  for (const auto& [pattern, rows] : model_->logical) {
    const Parameter& parameter = model_->parameters[rows.parameter];
    const int64_t size = rows.rows * parameter.columns;
    for (int expert = 0; expert < parameter.copies(); ++expert) {
      const std::string name = absl::StrReplaceAll(pattern, {{"*", absl::StrCat(expert)}});
      for (int64_t first = 0; first < size; first += kElementsAtOnce) {
        values.resize(std::min(kElementsAtOnce, size - first));
        ABSL_RETURN_IF_ERROR(Read("", name, first, values));
        digest += layout::DigestOf(name, first, values);
      }
    }
  }
  return digest;
}

}  // namespace ballast::megatron
