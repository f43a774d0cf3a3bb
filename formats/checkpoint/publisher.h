#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "ballast/v1/checkpoint.pb.h"
#include "common/system/file_descriptor.h"

namespace ballast::checkpoint {

// Where an attempt's ranks write a checkpoint before it is published. Only `Publisher::Claim`
// may create its parent, because removing the parent is what stops a replaced attempt's writes.
std::filesystem::path StagingFolder(const std::filesystem::path& save, const std::string& job_id,
                                    int attempt, int64_t iteration);

// Refuses a folder in which a live job other than this one saves. Writes nothing.
absl::Status CheckNoOtherJobSaves(const std::filesystem::path& save, const std::string& job_id);

// One attempt's right to change a `save` folder. Every change is a rename through the attempt's own
// folder, and a later claim takes that folder away, so an attempt that was replaced can do nothing.
class Publisher {
 public:
  static absl::StatusOr<Publisher> Claim(const std::filesystem::path& save,
                                         const std::string& job_id, int attempt);

  // The manifest's files must already be synced in their staging folder. Returns the checkpoint's
  // path, once it is durable and the tracker file names it.
  absl::StatusOr<std::filesystem::path> Publish(const v1::CheckpointManifest& manifest);
  // Points latest_checkpointed_iteration.txt at that iteration.
  absl::Status Track(int64_t iteration);
  // Removes what a failed save has staged.
  void Discard(int64_t iteration) const;

  // Renames a checkpoint to iter_N.`why`-..., so that its step can be saved again. Returns that
  // path.
  absl::StatusOr<std::filesystem::path> SetAside(const std::filesystem::path& checkpoint,
                                                 std::string_view why);
  // Takes the claim again if `save` has been emptied or made anew. It does nothing while the claim
  // stands or `save` is away, and is refused if another attempt has been there.
  absl::Status Renew();
  // Puts a frozen model in `save`, unless it is there, and returns its name; see kept_model.h.
  absl::StatusOr<std::string> Keep(std::string_view role, const std::filesystem::path& model,
                                   const std::function<void()>& on_progress);

  // Removes all but the `keep` newest checkpoints and the `keep_best` with the lowest validation
  // loss; a `keep` of 0 keeps all. With `drops_optimizer`, each older one that stays loses its
  // optimizer files, if it was saved with --no-save-optim.
  absl::Status Prune(int64_t keep, bool drops_optimizer, int64_t keep_best = 0);

  // Gives up the claim. Call it only after this attempt has published a checkpoint, whose manifest
  // then keeps earlier attempts out.
  void Release();

 private:
  Publisher(std::filesystem::path save, std::string job_id, int attempt);

  absl::Status Lock();
  absl::Status CheckNobodyElseCame() const;
  absl::Status Replace(const std::filesystem::path& file, const std::string& text);
  absl::Status Remove(const std::filesystem::path& path);
  absl::Status DropOptimizer(const std::filesystem::path& checkpoint);

  std::filesystem::path save_;
  std::string job_id_;
  int attempt_;
  std::filesystem::path own_;
  // The checkpoints in `save`, oldest first. The first `Prune` lists them, so that a save's cost
  // does not grow with their number.
  std::optional<std::deque<std::filesystem::path>> checkpoints_;
  std::string last_renamed_;
  size_t without_optimizer_ = 0;  // So many of the oldest need no `DropOptimizer`.
  FileDescriptor lock_;           // Its flock tells other jobs that this one is alive.
};

}  // namespace ballast::checkpoint
