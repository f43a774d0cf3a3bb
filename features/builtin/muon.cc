// "optimizer": Muon updates the layers' matrices, and AdamW the rest.
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "features/builtin/builtin.h"
#include "plan/model_flags.h"

namespace ballast::features {
namespace {

// The two rules keep different things under the name exp_avg.
void CheckSavedRule(Job& job) {
  const v1::Args& args = job.args();
  const v1::CheckpointManifest& saved = job.facts().checkpoint();
  if (!job.resumes() || args.no_load_optim() || args.skip_train() || job.facts().is_rerun() ||
      args.optimizer() == saved.args().optimizer()) {
    return;
  }
  job.Error({"optimizer", "load"},
            absl::StrFormat("--optimizer is %s, and the checkpoint has the state of %s. Use the "
                            "checkpoint's value, or add --no-load-optim or --finetune.",
                            args.optimizer(), Printable(saved.args().optimizer())));
  job.MarkUnusable("optimizer");
}

void CheckMuon(Job& job) {
  const v1::Args& args = job.args();
  const bool is_muon = args.optimizer() == "muon";
  job.WarnIfIdle(
      {"muon-momentum", "muon-nesterov", "muon-num-ns-steps", "muon-coefficient-type",
       "muon-scale-mode", "muon-extra-scale-factor", "muon-fp32-matmul-prec", "muon-no-split-qkv"},
      is_muon, "optimizer", "muon");
  CheckSavedRule(job);
  if (is_muon && plan::HasGatedMlp(args)) {
    job.Note({"optimizer"},
             "Muon orthogonalizes an MLP's gate and up matrices separately, as torch.optim.Muon "
             "does on a Hugging Face model. Megatron takes the two as one.");
  }
}

Patches MuonPatches(const v1::Args& args) {
  if (args.optimizer() != "muon") return {};
  Patches patches(1);
  patches[0].mutable_muon();
  return patches;
}

}  // namespace

Feature MuonFeature() {
  return {.name = "optimizer", .level = 0, .check = CheckMuon, .patches = MuonPatches};
}

}  // namespace ballast::features
