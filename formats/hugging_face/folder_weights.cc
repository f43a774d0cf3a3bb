#include "formats/hugging_face/folder_weights.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/text.h"
#include "formats/hugging_face/json_file.h"

namespace ballast::hugging_face {
namespace {

constexpr int64_t kTransposedReadElements = 1 << 20;

std::string ShapeText(const std::vector<int64_t>& shape) {
  return Shortened(absl::StrJoin(shape, " x "), 60);
}

}  // namespace

FolderWeights::FolderWeights(std::filesystem::path folder, Description description,
                             SafetensorsFiles files)
    : folder_(std::move(folder)), description_(std::move(description)), files_(std::move(files)) {}

absl::StatusOr<std::unique_ptr<FolderWeights>> FolderWeights::Check(
    const std::filesystem::path& folder) {
  ABSL_ASSIGN_OR_RETURN(Config config, Config::Read(folder));
  ABSL_ASSIGN_OR_RETURN(Description description, Describe(std::move(config)));
  ABSL_ASSIGN_OR_RETURN(SafetensorsFiles files, SafetensorsFiles::Open(folder));
  auto weights = std::make_unique<FolderWeights>(folder, std::move(description), std::move(files));
  const Names& names = weights->description_.family->names;
  const Architecture& model = weights->description_.model;

  std::vector<StoredTensor> outer = OuterTensors(names, model);
  // Tied embeddings may be stored under either of their two names.
  if (const std::string output(kOutputName); !model.flags.untie_embeddings_and_output_weights() &&
                                             weights->Find(outer.front().name) == nullptr &&
                                             weights->Find(output) != nullptr) {
    outer.front().name = output;
  }
  for (const StoredTensor& tensor : outer) ABSL_RETURN_IF_ERROR(weights->Locate(tensor));
  for (int layer = 0; layer < model.flags.num_layers(); ++layer) {
    const Experts experts = weights->Find(FusedExpertsName(names, layer)) != nullptr
                                ? Experts::kFused
                                : Experts::kSeparate;
    for (const StoredTensor& tensor : LayerTensors(names, model, layer, experts)) {
      ABSL_RETURN_IF_ERROR(weights->Locate(tensor));
    }
  }
  return weights;
}

const SafetensorsFiles::Entry* FolderWeights::Find(const std::string& name) const {
  if (const SafetensorsFiles::Entry* entry = files_.Find(name)) return entry;
  return files_.Find(std::string(absl::StripPrefix(name, description_.family->names.prefix)));
}

absl::Status FolderWeights::Locate(const StoredTensor& tensor) {
  if (tensor.row_blocks.front().name.empty()) return absl::OkStatus();
  const SafetensorsFiles::Entry* entry = Find(tensor.name);
  if (entry == nullptr) {
    return Refusal(folder_ / kConfigName,
                   absl::StrFormat("calls for %s, which the safetensors files lack. Use the "
                                   "config.json that came with them.",
                                   tensor.name));
  }
  if (!entry->is_float()) {
    return Refusal(files_.PathOf(*entry),
                   absl::StrFormat("holds %s as %s. Use the model in BF16, F16 or F32.",
                                   tensor.name, Quoted(entry->dtype)));
  }
  if (entry->shape != tensor.shape) {
    return Refusal(files_.PathOf(*entry),
                   absl::StrFormat("holds %s as [%s], and config.json makes it [%s]. Use the "
                                   "config.json that came with the weights.",
                                   tensor.name, ShapeText(entry->shape), ShapeText(tensor.shape)));
  }
  is_bf16_ = is_bf16_ && (entry->dtype == "BF16" || tensor.stays_fp32);
  for (int64_t row = 0; const StoredTensor::RowBlock& block : tensor.row_blocks) {
    places_[block.name] = {entry, row, block.rows, tensor.columns, tensor.is_transposed};
    row += block.rows;
  }
  return absl::OkStatus();
}

absl::Status FolderWeights::Read(const std::string& name, int64_t first, std::span<float> values) {
  const auto found = places_.find(name);
  if (found == places_.end() || first < 0 ||
      first > found->second.rows * found->second.columns - std::ssize(values)) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s lacks %s of %s from %d on, so it holds another model. Check --load.",
        Quoted(folder_.string()), Plural(std::ssize(values), "element"), Quoted(name), first));
  }
  const Place& place = found->second;
  if (!place.is_transposed) {
    return files_.Read(*place.entry, place.first_row * place.columns + first, values);
  }
  while (!values.empty()) {
    if (cached_place_ != &place || first < cached_first_ ||
        first >= cached_first_ + std::ssize(cached_rows_)) {
      ABSL_RETURN_IF_ERROR(CacheRows(place, first / place.columns));
    }
    const std::span rest = std::span(cached_rows_).subspan(first - cached_first_);
    const size_t count = std::min(rest.size(), values.size());
    std::copy_n(rest.begin(), count, values.begin());
    values = values.subspan(count);
    first += static_cast<int64_t>(count);
  }
  return absl::OkStatus();
}

absl::Status FolderWeights::CacheRows(const Place& place, int64_t first_row) {
  cached_place_ = nullptr;
  const int64_t rows =
      std::clamp<int64_t>(kTransposedReadElements / place.columns, 1, place.rows - first_row);
  cached_rows_.resize(rows * place.columns);
  std::vector<float> line(rows);
  for (int64_t column = 0; column < place.columns; ++column) {
    const int64_t start = column * place.entry->shape[1] + place.first_row + first_row;
    ABSL_RETURN_IF_ERROR(files_.Read(*place.entry, start, line));
    for (int64_t row = 0; row < rows; ++row) cached_rows_[row * place.columns + column] = line[row];
  }
  cached_place_ = &place;
  cached_first_ = first_row * place.columns;
  return absl::OkStatus();
}

}  // namespace ballast::hugging_face
