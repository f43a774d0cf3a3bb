#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "formats/hugging_face/description.h"
#include "formats/hugging_face/model_folder.h"
#include "formats/hugging_face/safetensors_files.h"
#include "formats/hugging_face/tensor_table.h"

namespace ballast::hugging_face {

// A folder whose files have every tensor of its config, in its shape.
class FolderWeights final : public Weights {
 public:
  static absl::StatusOr<std::unique_ptr<FolderWeights>> Check(const std::filesystem::path& folder);

  FolderWeights(std::filesystem::path folder, Description description, SafetensorsFiles files);

  const Description& description() const { return description_; }
  // If the config ties the output layer and the files have one that differs from the embedding,
  // this unties them, as transformers 5 does. It may read both whole. `Read` finds the two either
  // way.
  absl::Status UntieIfHeadDiffers();
  // A sentence for each thing in the folder that is not taken as it stands.
  std::vector<std::string> Warnings() const;
  // Whether bf16 holds all its weights exactly.
  bool is_bf16() const { return is_bf16_; }

  absl::Status Read(const std::string& name, int64_t first, std::span<float> values) override;

 private:
  // Where a logical tensor lies within a stored one.
  struct Place {
    WidenedTensor stored;
    int64_t rows = 0;
    int64_t columns = 0;
    StoredTensor::Strides strides;
  };

  const SafetensorsFiles::Entry* Find(const std::string& name) const;
  absl::Status LocateLayers();
  absl::Status Locate(const StoredTensor& tensor);
  absl::Status CacheRows(const Place& place, int64_t first_row);

  std::filesystem::path folder_;
  Description description_;
  SafetensorsFiles files_;
  std::map<std::string, Place> places_;
  std::set<const SafetensorsFiles::Entry*> used_;
  bool is_bf16_ = true;
  bool was_untied_ = false;
  // A cache of adjacent logical rows of a tensor whose rows are not stored one after another, from
  // element `cached_first_` on.
  const Place* cached_place_ = nullptr;
  int64_t cached_first_ = 0;
  std::vector<float> cached_rows_;
};

}  // namespace ballast::hugging_face
