#include "formats/hugging_face/folder_weights.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/text.h"
#include "formats/hugging_face/json_file.h"
#include "formats/hugging_face/peft_config.h"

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
  if (const auto* head = weights->Find(std::string(kOutputName));
      head != nullptr && !model.flags.untie_embeddings_and_output_weights() &&
      outer.front().name != kOutputName) {
    Architecture untied = model;
    untied.flags.set_untie_embeddings_and_output_weights(true);
    outer = OuterTensors(names, untied);
  }
  for (const StoredTensor& tensor : outer) ABSL_RETURN_IF_ERROR(weights->Locate(tensor));
  ABSL_RETURN_IF_ERROR(weights->LocateLayers());
  return weights;
}

absl::Status FolderWeights::LocateLayers() {
  const Names& names = description_.family->names;
  Architecture& model = description_.model;
  // transformers saves a model without its prediction modules, and leaves them in the config.
  if (Find(PredictionName(names, model.flags.num_layers())) == nullptr)
    model.flags.clear_mtp_num_layers();
  for (int layer = 0; layer < model.all_layers(); ++layer) {
    const std::string fused = FusedExpertsName(names, layer);
    Experts experts = Find(fused) != nullptr ? Experts::kFused : Experts::kSeparate;
    if (Find(fused + "_blocks") != nullptr) experts = Experts::kMxfp4;
    // The two forms are transposes, which the shape of a square matrix would not show.
    const std::string down = absl::StrReplaceAll(fused, {{"gate_up_proj", "down_proj"}});
    if (Find(experts == Experts::kMxfp4 ? down : down + "_blocks") != nullptr) {
      return absl::InvalidArgumentError(absl::StrCat("The model has only one of ", fused, " and ",
                                                     down,
                                                     " in MXFP4. Use it with both or neither."));
    }
    for (const StoredTensor& tensor : LayerTensors(names, model, layer, experts))
      ABSL_RETURN_IF_ERROR(Locate(tensor));
  }
  return absl::OkStatus();
}

absl::Status FolderWeights::UntieIfHeadDiffers() {
  constexpr int64_t kComparedAtOnce = 1 << 18;
  v1::Args& flags = description_.model.flags;
  const auto head = places_.find("output.weight");
  if (flags.untie_embeddings_and_output_weights() || head == places_.end()) return absl::OkStatus();
  const int64_t size = head->second.rows * head->second.columns;
  for (int64_t first = 0; first < size && !was_untied_; first += kComparedAtOnce) {
    std::vector<float> output(std::min(kComparedAtOnce, size - first));
    std::vector<float> embedding(output.size());
    ABSL_RETURN_IF_ERROR(Read(head->first, first, output));
    ABSL_RETURN_IF_ERROR(Read("embedding.weight", first, embedding));
    was_untied_ = output != embedding;
  }
  if (was_untied_) flags.set_untie_embeddings_and_output_weights(true);
  return absl::OkStatus();
}

std::vector<std::string> FolderWeights::Warnings() const {
  std::vector<std::string> warnings = description_.warnings;
  if (was_untied_) {
    warnings.emplace_back(
        "Its config.json ties the output layer to the embedding, but its lm_head differs, so the "
        "two are untied, as in transformers 5. Set tie_word_embeddings to false to say so.");
  }
  if (description_.quantization.kind != Quantization::Kind::kNone) {
    warnings.emplace_back(
        "Its quantized weights are widened as they load. Training and any export are in bf16 or "
        "fp32, and no activation is quantized.");
  }
  std::vector<std::string_view> unused;
  for (const auto& [name, entry] : files_.entries()) {
    // Older releases of transformers saved these constants with the weights.
    const bool is_buffer = name.ends_with(".inv_freq") || name.ends_with(".attn.bias") ||
                           name.ends_with(".attn.masked_bias");
    if (!used_.contains(&entry) && !is_buffer && entry.bytes > 0) unused.push_back(name);
  }
  if (!unused.empty()) {
    warnings.push_back(absl::StrFormat(
        "Its config.json has no use for %s, such as %s. As in transformers they are left out, and "
        "no export has them.",
        Plural(std::ssize(unused), "tensor"), Quoted(unused.front())));
  }
  if (std::error_code ignored; std::filesystem::exists(folder_ / kAdapterConfigName, ignored)) {
    warnings.emplace_back(
        "Its PEFT adapter is not applied. To apply it, give the folder to --lora-load too.");
  }
  return warnings;
}

const SafetensorsFiles::Entry* FolderWeights::Find(const std::string& name) const {
  if (const SafetensorsFiles::Entry* entry = files_.Find(name)) return entry;
  return files_.Find(std::string(absl::StripPrefix(name, description_.family->names.prefix)));
}

absl::Status FolderWeights::Locate(const StoredTensor& tensor) {
  if (tensor.row_blocks.front().name.empty()) return absl::OkStatus();
  if (tensor.is_copy) {
    used_.insert(Find(tensor.name));
    return absl::OkStatus();
  }
  absl::StatusOr<WidenedTensor> stored = absl::NotFoundError(tensor.name);
  for (const std::string_view name :
       {std::string_view(tensor.name),
        absl::StripPrefix(tensor.name, description_.family->names.prefix)}) {
    if (absl::IsNotFound(stored.status()))
      stored = WidenedTensor::Find(files_, std::string(name), description_.quantization);
  }
  if (absl::IsNotFound(stored.status())) {
    return Refusal(folder_ / kConfigName,
                   absl::StrFormat("calls for %s, which the safetensors files lack. Use the "
                                   "config.json that came with them.",
                                   tensor.name));
  }
  ABSL_RETURN_IF_ERROR(stored.status());
  if (stored->shape() != tensor.shape) {
    return Refusal(
        files_.PathOf(stored->values()),
        absl::StrFormat("holds %s as [%s], and config.json makes it [%s]. Use the "
                        "config.json that came with the weights.",
                        tensor.name, ShapeText(stored->shape()), ShapeText(tensor.shape)));
  }
  used_.insert({&stored->values(), stored->scales()});
  is_bf16_ = is_bf16_ && (stored->is_exact_in_bf16() || tensor.stays_fp32);
  const std::vector<StoredTensor::Strides> strides = tensor.StridesOfBlocks();
  for (size_t i = 0; const StoredTensor::RowBlock& block : tensor.row_blocks)
    places_[block.name] = {*stored, block.rows, tensor.columns, strides[i++]};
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
  if (place.strides.row == place.columns && place.strides.column == 1)
    return place.stored.Read(files_, place.strides.first + first, values);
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
  const auto [first, row_stride, column_stride] = place.strides;
  // A read takes one column, or if the rows are whole, all of them.
  const int64_t width = column_stride == 1 ? place.columns : 1;
  std::vector<float> span((rows - 1) * row_stride + width);
  for (int64_t column = 0; column < place.columns; column += width) {
    ABSL_RETURN_IF_ERROR(
        place.stored.Read(files_, first + first_row * row_stride + column * column_stride, span));
    for (int64_t row = 0; row < rows; ++row)
      std::copy_n(&span[row * row_stride], width, &cached_rows_[row * place.columns + column]);
  }
  cached_place_ = &place;
  cached_first_ = first_row * place.columns;
  return absl::OkStatus();
}

}  // namespace ballast::hugging_face
