#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/client/job_input.h"
#include "cli/commands/commands.h"
#include "cli/display/output.h"
#include "common/text.h"
#include "features/memory_advice.h"
#include "google/protobuf/text_format.h"
#include "plan/batch_sizes.h"
#include "plan/read.h"
#include "protocol/device.h"

namespace ballast::cli {
namespace {

std::string SettingsText(const v1::Patch& patch) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  printer.SetUseShortRepeatedPrimitives(true);
  const auto* field = v1::Patch::descriptor()->FindFieldByNumber(patch.settings_case());
  std::string text;
  static_cast<void>(
      printer.PrintToString(v1::Patch::GetReflection()->GetMessage(patch, field), &text));
  return text;
}

void PrintMemory(const v1::Plan& plan, bool on_gpu) {
  const v1::MemoryEstimate& memory = on_gpu ? plan.gpu_memory() : plan.memory();
  const layout::RankGrid grid = plan::GridOf(plan, memory.rank());
  PrintLine(
      absl::StrCat(on_gpu ? "\nGPU memory per rank" : "\nMemory per rank",
                   grid.stages > 1 ? absl::StrCat(" of the fullest stage, ", grid.stage()) : ""));
  std::vector<std::vector<std::string>> rows;
  const auto add = [&rows](const std::string& what, int64_t bytes) {
    rows.push_back({"", what, absl::StrFormat("%11s", FormatBytes(bytes))});
  };
  add("weights", memory.weight_bytes());
  add("gradients", memory.gradient_bytes());
  add("optimizer state", memory.optimizer_bytes());
  add("activations", memory.activation_bytes());
  const int64_t copy_bytes = on_gpu ? 0 : memory.checkpoint_bytes();
  if (copy_bytes > 0) add("copy for async-save", copy_bytes);
  add("scratch and the process",
      memory.peak_bytes() - copy_bytes - memory.state_bytes() - memory.activation_bytes());
  add("peak", memory.peak_bytes());
  if (memory.worst_case_peak_bytes() > memory.peak_bytes()) {
    add("peak if the router collapses", memory.worst_case_peak_bytes());
  }
  if (on_gpu) add("on the host, with a save's copy", memory.host_bytes());
  if (memory.offloaded_bytes() > 0) add("of that, optimizer state", memory.offloaded_bytes());
  if (!memory.savings().empty()) rows.emplace_back();
  for (const v1::Saving& saving : memory.savings()) {
    add(absl::StrCat("saved by ", saving.feature()), saving.bytes());
  }
  if (!plan.smaller_plans().empty()) rows.emplace_back();
  for (const v1::Plan& smaller : plan.smaller_plans()) {
    add(absl::StrCat("peak on ", Plural(smaller.world_size(), "rank")),
        (on_gpu ? smaller.gpu_memory() : smaller.memory()).peak_bytes());
  }
  PrintTable(rows);
}

std::string Verdict(const v1::ValidateJobResponse& validation) {
  if (!validation.valid()) {
    const int64_t errors = std::ranges::count(validation.diagnostics(), v1::Diagnostic::ERROR,
                                              &v1::Diagnostic::severity);
    return absl::StrCat("The job is refused: ", Plural(errors, "error"), ".");
  }
  const v1::Plan& plan = validation.plan();
  const v1::Args& args = plan.args();
  if (plan.parameters() == 0) {
    return "The job is valid as far as its flags go. Its model's size is in files that are not on "
           "this machine.";
  }
  std::string size = Plural(plan.parameters(), "parameter");
  if (plan.adapter_parameters() > 0)
    absl::StrAppend(&size, ", frozen, and ", FormatCount(plan.adapter_parameters()),
                    " of adapters");
  const char* const row = args.pack()             ? "packed row"
                          : args.stage() == "dpo" ? "pair"
                                                  : "conversation";
  return absl::StrFormat(
      "The job is valid: %s on %s, for %s of %s%s.", size, Plural(plan.world_size(), "rank"),
      args.has_train_iters() ? Plural(args.train_iters(), "step") : "an unknown number of steps",
      plan::HasBatchSchedule(args) ? "up to " : "",
      args.has_stage() ? Plural(args.global_batch_size(), row)
                       : Plural(int64_t{args.global_batch_size()} * args.seq_length(), "token"));
}

void PrintPatches(const v1::Plan& plan) {
  PrintLine("\nPatch plan");
  std::vector<std::vector<std::string>> rows;
  for (const v1::Patch& patch : plan.patches()) {
    rows.push_back({"", patch.feature(), patch.target(), SettingsText(patch)});
  }
  PrintTable(rows);
}

void PrintValidation(const v1::ValidateJobResponse& validation, bool on_gpu, bool with_notes) {
  PrintLine(Verdict(validation));
  if (!validation.diagnostics().empty()) PrintLine("");
  int64_t folded = 0;
  for (const v1::Diagnostic& diagnostic : validation.diagnostics()) {
    if (diagnostic.severity() == v1::Diagnostic::NOTE && !with_notes) {
      ++folded;
    } else {
      PrintLine(DiagnosticLine(diagnostic));
    }
  }
  if (folded > 0) PrintLine(absl::StrCat("Add --notes to see ", Plural(folded, "note"), "."));
  if (validation.valid() && !validation.plan().patches().empty()) PrintPatches(validation.plan());
  if (validation.plan().has_memory()) PrintMemory(validation.plan(), on_gpu);
}

absl::StatusOr<ExitStatus> RunValidate(const Invocation& invocation) {
  ABSL_ASSIGN_OR_RETURN(const JobInput input, ReadJob(invocation));
  const v1::JobSpec& spec = input.spec;
  const bool on_gpu = features::Resolve(spec).spec.device() == kCudaDevice;
  const v1::ValidateJobResponse validation = input.Prepended(
      features::ResolveWithin(spec, ReadLocalFacts(spec, preflight::MissingFiles::kUnknown),
                              {MemoryPerRank(invocation).value_or(INT64_MAX), on_gpu})
          .ToResponse());
  invocation.json()
      ? PrintJson(validation)
      : PrintValidation(validation, on_gpu, invocation.Get<v1::ValidateSettings>().notes());
  return validation.valid() ? kDone : kRefused;
}

}  // namespace

Command ValidateCommand() {
  return {.name = "validate",
          .summary = "Prints a job's diagnostics, patch plan and memory estimate.",
          .example = "pretrain.sh --world-size 64 --memory-per-rank 80GiB",
          .operand = Operand::kJob,
          .options = {v1::ValidateSettings::descriptor(), v1::JobInputSettings::descriptor(),
                      v1::MemorySettings::descriptor()},
          .run = RunValidate};
}

}  // namespace ballast::cli
