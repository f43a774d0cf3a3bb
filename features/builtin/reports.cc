// Reports that a job writes beside its events: "expert-load-trace" and "tensorboard-dir".
#include "features/builtin/builtin.h"

namespace ballast::features {
namespace {

void CheckLoadTrace(Job& job) {
  job.WarnIfIdle({"expert-load-trace"}, job.args().has_num_experts(), "num-experts");
}

Patches LoadTracePatches(const v1::Args& args) {
  if (args.expert_load_trace().empty() || !args.has_num_experts()) return {};
  Patches patches(1);
  patches[0].mutable_load_trace()->set_path(args.expert_load_trace());
  return patches;
}

void CheckTensorBoard(Job& job) {
  job.WarnIfIdle({"tensorboard-log-interval"}, job.args().has_tensorboard_dir(), "tensorboard-dir");
}

Patches TensorBoardPatches(const v1::Args& args) {
  if (args.tensorboard_dir().empty()) return {};
  Patches patches(1);
  patches[0].mutable_tensorboard()->set_folder(args.tensorboard_dir());
  patches[0].mutable_tensorboard()->set_interval_steps(args.tensorboard_log_interval());
  return patches;
}

}  // namespace

Feature LoadTraceFeature() {
  return {.name = "expert-load-trace",
          .level = 0,
          .check = CheckLoadTrace,
          .patches = LoadTracePatches};
}

Feature TensorBoardFeature() {
  return {.name = "tensorboard-dir",
          .level = 0,
          .check = CheckTensorBoard,
          .patches = TensorBoardPatches};
}

}  // namespace ballast::features
