#pragma once

#include <filesystem>
#include <functional>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "ballast/v1/trainer.pb.h"
#include "common/system/stopwatch.h"
#include "common/system/task_queue.h"
#include "formats/checkpoint/publisher.h"
#include "plan/config/job.h"
#include "worker/trainer/checkpoint/provenance.h"
#include "worker/trainer/checkpoint/snapshot.h"

namespace ballast::checkpoint {

// Writes a job's distributed checkpoints, one at a time. Every rank makes every call except
// `ThrowIfFailed`. A failure that should end the job is an exception that names the rank and the
// cause.
class Saver {
 public:
  // `job.save` must be set. `group` has all ranks, and only the saver's thread uses it. Only rank 0
  // has a `publisher`, the right to change the `save` folder, and a `provenance`. That rank's
  // `on_event` gets the checkpoint events and log lines, on the saver's thread.
  Saver(const v1::Assignment& assignment, const JobConfig& job, const distributed::TreeGroup& group,
        trainer::Engine& engine, std::optional<Publisher> publisher, Provenance provenance,
        std::function<void(const v1::Event&)> on_event);

  // `manifest`, the checkpoint's metadata, has the training progress and the expert placement. An
  // asynchronous save returns once the state is copied. With `must_succeed`, a failure ends the job
  // even under `SaveConfig::continue_on_failure`.
  void Save(v1::CheckpointManifest manifest, bool must_succeed);

  // Throws the error of an asynchronous save that has failed. It does not wait.
  void ThrowIfFailed();

  // Waits for the last save, and gives up the claim on the folder.
  void Close();

 private:
  struct Task {
    v1::CheckpointManifest manifest;
    Snapshot::Slices slices;
    bool with_optimizer = true;
    bool must_succeed = true;
    Stopwatch since_start;
    // How long training was held up. It is unset if training waits for the whole save.
    std::optional<double> stall_seconds;
  };
  // What one rank has written. Rank 0 gathers these into the manifest.
  struct RankFiles {
    struct File {
      int64_t bytes = 0;
      uint64_t header_crc32c = 0;
    };
    File weights;
    File optimizer;
    uint64_t weights_digest = 0;
    uint64_t ema_digest = 0;
  };

  void Wait();
  void Run(Task& task);
  // A collective, whose result is the same on all ranks.
  absl::Status TryToSave(const Task& task);
  std::filesystem::path StagingFolderOf(const Task& task) const;
  absl::StatusOr<RankFiles> WriteRankFiles(const Task& task);
  absl::Status WriteAssets(const Task& task, std::string index,
                           v1::CheckpointManifest& manifest) const;
  absl::Status Publish(const Task& task, const std::vector<RankFiles>& by_rank, std::string index);
  void ReportFailure(const Task& task, const absl::Status& status) const;

  const v1::Assignment& assignment_;
  const JobConfig& job_;
  const SaveConfig& config_;
  const distributed::TreeGroup& group_;
  trainer::Engine& engine_;
  std::optional<Publisher> publisher_;
  const Provenance provenance_;
  std::function<void(const v1::Event&)> on_event_;
  Snapshot snapshot_;
  bool published_ = false;                // The last save succeeded.
  bool failed_ = false;                   // The last save failed.
  std::filesystem::path last_published_;  // Only rank 0 has it.
  std::future<void> under_way_;
  TaskQueue writer_;
};

}  // namespace ballast::checkpoint
