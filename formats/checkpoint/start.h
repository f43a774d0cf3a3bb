#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/checkpoint.pb.h"

namespace ballast::checkpoint {

struct StartRequest {
  std::filesystem::path save;  // `save` and `load` may each be empty.
  std::filesystem::path load;
  int64_t step = 0;  // It is --ckpt-step, or 0.
  bool finetune = false;
  bool must_load = false;  // Having no checkpoint is an error, even if `load` equals `save`.
  std::string job_id;      // It is empty for a job that has not started.
  int attempt = 0;
  bool has_saved = false;  // The coordinator has heard of a checkpoint of this job.
};

struct Start {
  // The checkpoints to try, in order, or one Hugging Face folder. If there is none, the job starts
  // from its initial weights.
  std::vector<std::filesystem::path> candidates;
  bool in_save = false;  // The candidates are in the job's `save` folder.
  // The later checkpoints in `save` that the job goes back behind, newest first.
  std::vector<std::filesystem::path> abandoned;
  std::string note;  // What to tell the user about the choice, if anything.
};

// A job that has saved resumes from `save`. Any other starts from `load`. It refuses a start that
// would lose a job's steps or overwrite another run's checkpoints. It writes nothing.
absl::StatusOr<Start> ChooseStart(const StartRequest& request);

// What the job is told to start from, for `CheckpointManifest.started_from`. It is empty if that is
// nothing, or simply the latest in `save`.
std::string NamedStart(const StartRequest& request);

// The `NamedStart` of the jobs that have led to a checkpoint.
std::vector<std::string> EarlierStarts(const v1::CheckpointManifest& manifest);

// Whether the run in `save` began from what the job names, so that the job may be its requeued
// self.
bool MayBeRerun(const StartRequest& request);

// The error for when every candidate is damaged. `causes` has a sentence for each of them.
absl::Status AllDamaged(const Start& start, const std::vector<std::string>& causes);

}  // namespace ballast::checkpoint
