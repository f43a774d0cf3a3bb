#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/checkpoint.pb.h"
#include "formats/megatron/job_flags.h"
#include "formats/megatron/store.h"

namespace ballast::megatron {

// One checkpoint that Megatron wrote, in Ballast's terms. It reads only what it is asked for, and
// writes nothing. Not thread-safe.
class Checkpoint {
 public:
  enum class Parts { kWeights, kWeightsAndOptimizer };

  // Checks that the tensors are exactly those of the model that the saved arguments describe.
  static absl::StatusOr<std::unique_ptr<Checkpoint>> Open(const std::filesystem::path& folder,
                                                          Parts parts);

  // What Ballast's own checkpoint of that job would say. It lists an optimizer file if that state
  // was asked for and can be taken. A release has no progress.
  const v1::CheckpointManifest& manifest() const { return manifest_; }
  // The ranks of the job that saved it.
  int ranks() const;

  // Puts the saved tokenizer in the manifest's flags. If it has files that are not to be found,
  // this returns a warning instead.
  std::string FindTokenizer();
  // A sentence for each thing about the model that is not taken as it stands.
  const std::vector<std::string>& warnings() const { return warnings_; }
  // The same for a job that goes on from the checkpoint's step.
  const std::vector<std::string>& resume_warnings() const { return resume_warnings_; }

  // Reads a logical tensor's elements from `first` on, as exact fp32. `kind` is `kExpAvg` or
  // `kExpAvgSq` for a moment, and any other gives the weights. With the optimizer's state those are
  // the master weights, which are checked against the model's.
  absl::Status Read(std::string_view kind, const std::string& name, int64_t first,
                    std::span<float> values);

  // Checks that every rank's files are there and whole, without reading their tensors.
  absl::Status CheckFiles() { return store_->CheckFiles(); }
  // Reads all the parts that were asked for, and checks their checksums.
  absl::Status Verify() { return store_->Verify(parts_ == Parts::kWeights); }
  // The size of all its files.
  absl::StatusOr<int64_t> Bytes() const;
  // The digest of the weights that `Read` gives.
  absl::StatusOr<uint64_t> Digest();

 private:
  // The parameter of which an array was last read.
  struct Opened {
    const Parameter* parameter = nullptr;
    int expert = 0;
    Pieces pieces;
  };

  absl::Status ReadModel();
  void ReadProgress();
  absl::Status FindOptimizer();
  // Returns false, having read nothing, for master weights that the job did not keep.
  absl::StatusOr<bool> ReadArray(Array array, const Parameter& parameter, int expert, int64_t first,
                                 std::span<float> values);
  // Returns whether they round to the model's weights.
  absl::StatusOr<bool> ReadMasters(const Parameter& parameter, int expert, int64_t first,
                                   std::span<float> values);
  absl::Status ReadRun(std::string_view kind, const Parameter& parameter, int expert, int64_t first,
                       std::span<float> values);
  void Warn(std::string_view what, std::vector<std::string>& warnings) const;

  std::filesystem::path folder_;
  Parts parts_ = Parts::kWeights;
  std::unique_ptr<Store> store_;
  std::optional<SavedArgs> saved_;
  std::optional<Model> model_;
  v1::CheckpointManifest manifest_;
  std::vector<std::string> warnings_;
  std::vector<std::string> resume_warnings_;
  std::array<Opened, kArrays> opened_;
};

}  // namespace ballast::megatron
