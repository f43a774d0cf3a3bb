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

constexpr int64_t kBandElements = 1 << 20;

std::string ShapeText(const std::vector<int64_t>& shape) {
  return Shortened(absl::StrJoin(shape, " x "), 60);
}

}  // namespace

FolderWeights::FolderWeights(std::filesystem::path folder, Description description,
                             Safetensors files)
    : folder_(std::move(folder)), description_(std::move(description)), files_(std::move(files)) {}

absl::StatusOr<std::unique_ptr<FolderWeights>> FolderWeights::Check(
    const std::filesystem::path& folder) {
  ABSL_ASSIGN_OR_RETURN(Config config, Config::Read(folder));
  ABSL_ASSIGN_OR_RETURN(Description description, Describe(std::move(config)));
  ABSL_ASSIGN_OR_RETURN(Safetensors files, Safetensors::Open(folder));
  auto weights = std::make_unique<FolderWeights>(folder, std::move(description), std::move(files));
  const Names& names = weights->description_.family->names;
  const Architecture& model = weights->description_.model;

  std::vector<StoredTensor> outer = OuterTensors(names, model);
  // Of a tied pair, a writer may have kept either name.
  if (const std::string output(kOutputName); !model.flags.untie_embeddings_and_output_weights() &&
                                             weights->Find(outer.front().name) == nullptr &&
                                             weights->Find(output) != nullptr) {
    outer.front().name = output;
  }
  for (const StoredTensor& tensor : outer) ABSL_RETURN_IF_ERROR(weights->Locate(tensor));
  for (int layer = 0; layer < model.flags.num_layers(); ++layer) {
    const Experts experts = weights->Find(FusedExpertsName(names, layer)) != nullptr
                                ? Experts::kFused
                                : Experts::kApart;
    for (const StoredTensor& tensor : LayerTensors(names, model, layer, experts)) {
      ABSL_RETURN_IF_ERROR(weights->Locate(tensor));
    }
  }
  return weights;
}

const Safetensors::Entry* FolderWeights::Find(const std::string& name) const {
  if (const Safetensors::Entry* entry = files_.Find(name)) return entry;
  return files_.Find(std::string(absl::StripPrefix(name, description_.family->names.prefix)));
}

absl::Status FolderWeights::Locate(const StoredTensor& tensor) {
  if (tensor.parts.front().name.empty()) return absl::OkStatus();
  const Safetensors::Entry* entry = Find(tensor.name);
  if (entry == nullptr) {
    return Refusal(folder_ / kConfigName,
                   absl::StrFormat("calls for %s, which the safetensors files lack. Use the "
                                   "config.json that came with them.",
                                   tensor.name));
  }
  if (!entry->is_readable()) {
    return Refusal(files_.PathOf(*entry),
                   absl::StrFormat("holds %s as %s. Use the model in BF16, F16 or F32.",
                                   tensor.name, Quoted(entry->type)));
  }
  if (entry->shape != tensor.shape) {
    return Refusal(files_.PathOf(*entry),
                   absl::StrFormat("holds %s as [%s], and config.json makes it [%s]. Use the "
                                   "config.json that came with the weights.",
                                   tensor.name, ShapeText(entry->shape), ShapeText(tensor.shape)));
  }
  is_bf16_ = is_bf16_ && (entry->type == "BF16" || tensor.stays_fp32);
  for (int64_t row = 0; const StoredTensor::Part& part : tensor.parts) {
    places_[part.name] = {entry, row, part.rows, tensor.columns, tensor.is_transposed};
    row += part.rows;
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
    if (band_place_ != &place || first < band_first_ || first >= band_first_ + std::ssize(band_)) {
      ABSL_RETURN_IF_ERROR(ReadBand(place, first / place.columns));
    }
    const std::span rest = std::span(band_).subspan(first - band_first_);
    const size_t count = std::min(rest.size(), values.size());
    std::copy_n(rest.begin(), count, values.begin());
    values = values.subspan(count);
    first += static_cast<int64_t>(count);
  }
  return absl::OkStatus();
}

absl::Status FolderWeights::ReadBand(const Place& place, int64_t first_row) {
  band_place_ = nullptr;
  const int64_t rows =
      std::clamp<int64_t>(kBandElements / place.columns, 1, place.rows - first_row);
  band_.resize(rows * place.columns);
  std::vector<float> line(rows);
  for (int64_t column = 0; column < place.columns; ++column) {
    const int64_t start = column * place.entry->shape[1] + place.first_row + first_row;
    ABSL_RETURN_IF_ERROR(files_.Read(*place.entry, start, line));
    for (int64_t row = 0; row < rows; ++row) band_[row * place.columns + column] = line[row];
  }
  band_place_ = &place;
  band_first_ = first_row * place.columns;
  return absl::OkStatus();
}

}  // namespace ballast::hugging_face
