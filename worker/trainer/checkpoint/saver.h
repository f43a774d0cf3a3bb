#pragma once

#include <functional>
#include <future>
#include <optional>

#include "ballast/v1/trainer.pb.h"
#include "common/system/stopwatch.h"
#include "common/system/task_queue.h"
#include "formats/checkpoint/publisher.h"
#include "worker/trainer/checkpoint/snapshot.h"

namespace ballast::checkpoint {

// Writes a job's checkpoints, one at a time. Every rank makes every call but `ThrowIfFailed`.
// A failure that should end the job is an exception, which names the rank and the cause.
class Saver {
 public:
  // `group` is all ranks, and nobody else uses it. Rank 0 has the publisher, and its `on_event`
  // gets checkpoint events and log lines, from another thread.
  Saver(const v1::Assignment& assignment, const distributed::ProcessGroup& group,
        trainer::Engine& engine, std::optional<Publisher> publisher,
        std::function<void(const v1::Event&)> on_event);

  // `manifest` has the progress and the expert layers. With the plan's `in_background`, it returns
  // once the state is copied. `must_succeed` overrides the plan's `continue_on_failure`.
  void Save(v1::CheckpointManifest manifest, bool must_succeed);

  // If the save in the background has ended badly.
  void ThrowIfFailed();

  // After the attempt's last save, which it waits for.
  void Close();

 private:
  struct Task {
    v1::CheckpointManifest manifest;
    Snapshot::Slices slices;
    bool with_optimizer = true;
    bool must_succeed = true;
    Stopwatch since_start;
    std::optional<double> stall_seconds;  // Unset if training waits for all of it.
  };
  // What one rank has written.
  struct Receipt {
    struct File {
      int64_t bytes = 0;
      uint64_t header_crc32c = 0;
    };
    File weights;
    File moments;
    Snapshot::Digests digests;
  };

  void Wait();
  void Run(Task& task);
  absl::StatusOr<Receipt> WriteOwnFiles(Task& task);
  absl::Status Publish(Task& task, const std::vector<Receipt>& receipts);

  const v1::Assignment& assignment_;
  const v1::CheckpointWriterPatch& patch_;
  const distributed::ProcessGroup& group_;
  trainer::Engine& engine_;
  std::optional<Publisher> publisher_;
  std::function<void(const v1::Event&)> on_event_;
  Snapshot snapshot_;
  bool published_ = false;  // The last save.
  std::future<void> under_way_;
  TaskQueue writer_;
};

}  // namespace ballast::checkpoint
