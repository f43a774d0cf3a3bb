#include <filesystem>
#include <string>
#include <vector>

#include "absl/log/absl_check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "features/resolve.h"
#include "formats/hugging_face/folder_weights.h"
#include "formats/hugging_face/peft_folder.h"
#include "google/protobuf/text_format.h"
#include "layout/adapters.h"
#include "plan/read.h"
#include "tests/fuzz/targets.h"

namespace ballast::fuzz {
namespace {

namespace hf = hugging_face;

constexpr size_t kMaxDataBytes = 1 << 16;

// The model of an accepted config must be safe to validate and to look up for an export.
void CheckConfig(const std::filesystem::path& folder) {
  auto config = hf::Config::Read(folder);
  if (!Accepted(config.status())) return;
  const auto description = hf::Describe(*std::move(config));
  if (!Accepted(description.status())) return;
  v1::JobSpec spec;
  *spec.mutable_args() = hf::JobFlagsOf(description->model);
  CheckJob(spec);
  Accepted(hf::FindFamily(description->model).status());
  hf::Architecture changed = description->model;
  changed.flags.set_rotary_base(3);
  hf::Amend(*description, changed);
}

// A folder that passes the check can be read to the end of each tensor.
void CheckWeights(const std::filesystem::path& folder) {
  const auto weights = hf::FolderWeights::Check(folder);
  if (!Accepted(weights.status())) return;
  ABSL_CHECK_OK((*weights)->UntieIfHeadDiffers());
  for (const std::string& warning : (*weights)->Warnings()) CheckMessage(warning);
  const hf::Names& names = (*weights)->description().family->names;
  for (const hf::StoredTensor& tensor :
       hf::LayerTensors(names, (*weights)->description().model, 0, hf::Experts::kSeparate)) {
    for (const auto& [name, rows] : tensor.row_blocks) {
      if (name.empty()) continue;
      std::vector<float> values(rows * tensor.columns);
      ABSL_CHECK_OK((*weights)->Read(name, 0, values));
      ABSL_CHECK(!Accepted((*weights)->Read(name, 1, values)));
    }
  }
}

// A safetensors file with that header, and so many bytes after it.
std::string Safetensors(std::string_view header, std::string_view count) {
  size_t bytes = 0;
  if (!absl::SimpleAtoi(count, &bytes) || bytes > kMaxDataBytes) bytes = 0;
  const uint64_t length = header.size();
  return absl::StrCat(std::string_view(reinterpret_cast<const char*>(&length), sizeof(length)),
                      header, std::string(bytes, 'x'));
}

}  // namespace

// The input is adapter_config.json, a safetensors header, and the number of bytes after that.
void PeftFolder(std::string_view input) {
  const auto [config, after_config] = TwoFiles(input);
  const auto [header, count] = TwoFiles(after_config);
  const ScratchFolder folder;
  folder.Write("adapter_config.json", config);
  folder.Write("adapter_model.safetensors", Safetensors(header, count));
  const auto peft = hf::PeftFolder::Open(folder.path());
  if (!Accepted(peft.status())) return;
  v1::JobSpec spec;
  ABSL_CHECK(google::protobuf::TextFormat::ParseFromString(
      "args { num_layers: 1 hidden_size: 2 num_attention_heads: 1 num_experts: 2 swiglu: true "
      "moe_ffn_hidden_size: 2 seq_length: 4 micro_batch_size: 1 train_iters: 1 lr: 1 "
      "mock_data: true }",
      &spec));
  spec.mutable_args()->MergeFrom(peft->Flags());
  const features::Resolution resolution = features::Resolve(spec);
  if (!resolution.valid) return;
  const layout::ModelShape shape = plan::ShapeOf(resolution.plan);
  const auto reader = peft->ReaderFor(shape);
  if (!Accepted(reader.status())) return;
  for (const auto& [matrix, factors] : layout::FactorsByMatrix(shape)) {
    std::vector<float> a(factors.rank * factors.columns);
    std::vector<float> b(factors.rows * factors.rank);
    ABSL_CHECK_OK((*reader)(factors.a, 0, a));
    ABSL_CHECK_OK((*reader)(factors.b, 0, b));
  }
}

// The input is config.json, a safetensors header, the number of bytes after that, and perhaps an
// index.
void ModelFolder(std::string_view input) {
  const auto [config, after_config] = TwoFiles(input);
  const auto [header, after_header] = TwoFiles(after_config);
  const auto [count, index] = TwoFiles(after_header);
  const ScratchFolder folder;
  folder.Write("config.json", config);
  folder.Write(index.empty() ? "model.safetensors" : "a.safetensors", Safetensors(header, count));
  if (!index.empty()) folder.Write("model.safetensors.index.json", index);
  CheckConfig(folder.path());
  CheckWeights(folder.path());
}

}  // namespace ballast::fuzz
