#include "formats/hugging_face/export.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <set>

#include "absl/status/status_macros.h"
#include "formats/files/output_file.h"
#include "formats/hugging_face/description.h"
#include "formats/hugging_face/model_folder.h"
#include "formats/hugging_face/new_folder.h"
#include "formats/hugging_face/peft_tensors.h"
#include "formats/tokenizer/save.h"

namespace ballast::hugging_face {
namespace {

constexpr std::array kTokenIdKeys = {"bos_token_id", "eos_token_id", "pad_token_id"};

// Training taught the model another end, so generation stops there too.
void AddStopToken(int64_t token, Config& config) {
  std::vector<int64_t> stops = config.Integers("eos_token_id");
  if (std::ranges::count(stops, token) > 0) return;
  stops.insert(stops.begin(), token);
  config.Set("eos_token_id", stops.size() == 1 ? Config::Value(token) : Config::Value(stops));
}

absl::StatusOr<Description> DescribeWithoutOrigin(const ExportRequest& request, int64_t end) {
  ABSL_ASSIGN_OR_RETURN(Description found, FindFamily(request.model));
  WriteKeys(found.family->dropout_keys, request.dropout, found.config);
  // If these were left out, they would default to the ids of the family's own tokenizer.
  for (const char* key : kTokenIdKeys) found.config.Set(key, nullptr);
  if (end >= 0) found.config.Set("eos_token_id", end);
  return found;
}

absl::StatusOr<Description> DescribeExport(const ExportRequest& request,
                                           const formats::SavedTokenizer& tokenizer) {
  if (!IsModelFolder(request.origin))
    return DescribeWithoutOrigin(request, tokenizer.end_of_document);
  ABSL_ASSIGN_OR_RETURN(Config config, Config::Read(request.origin));
  ABSL_ASSIGN_OR_RETURN(const Description origin, Describe(std::move(config)));
  std::optional<Description> amended = Amend(origin, request.model);
  if (!amended) return DescribeWithoutOrigin(request, tokenizer.end_of_document);
  if (tokenizer.end_is_changed) AddStopToken(tokenizer.end_of_document, amended->config);
  amended->config.Erase("auto_map");             // It refers to Python files, which are not copied.
  amended->config.Erase("quantization_config");  // The weights were widened as they loaded.
  return *std::move(amended);
}

absl::StatusOr<formats::SavedTokenizer> TokenizerToWrite(const ExportRequest& request) {
  ABSL_ASSIGN_OR_RETURN(formats::SavedTokenizer tokenizer,
                        formats::SaveTokenizer(request.tokenizer));
  // transformers prefers this file to a template in the tokenizer's config.
  if (!request.chat_template.empty())
    tokenizer.files["chat_template.jinja"] = request.chat_template;
  return tokenizer;
}

absl::Status AddGenerationConfig(const ExportRequest& request, formats::SavedTokenizer& tokenizer) {
  const std::filesystem::path file = request.origin / kGenerationConfigName;
  if (std::error_code ignored; request.origin.empty() || !std::filesystem::exists(file, ignored))
    return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(Config config, Config::ReadFile(file));
  if (tokenizer.end_is_changed) AddStopToken(tokenizer.end_of_document, config);
  if (request.end_of_answer) AddStopToken(*request.end_of_answer, config);
  tokenizer.files[file.filename()] = config.FileText();
  return config.status();
}

std::vector<StoredTensor> AllTensors(const Names& names, const Architecture& model) {
  std::vector<StoredTensor> tensors = OuterTensors(names, model);
  for (int layer = 0; layer < model.all_layers(); ++layer) {
    std::ranges::move(LayerTensors(names, model, layer, Experts::kSeparate),
                      std::back_inserter(tensors));
  }
  return tensors;
}

// The family's tensors. Row blocks that `model` lacks lose their names, and so become zeros.
std::vector<StoredTensor> TensorsToWrite(const Description& family, const Architecture& model) {
  std::set<std::string> held;
  for (const StoredTensor& tensor : AllTensors(family.family->names, model)) {
    for (const StoredTensor::RowBlock& block : tensor.row_blocks) held.insert(block.name);
  }
  std::vector<StoredTensor> tensors = AllTensors(family.family->names, family.model);
  for (StoredTensor& tensor : tensors) {
    for (StoredTensor::RowBlock& block : tensor.row_blocks) {
      if (!held.contains(block.name)) block.name.clear();
    }
  }
  return tensors;
}

}  // namespace

absl::StatusOr<Exported> Export(const ExportRequest& request, const std::filesystem::path& folder) {
  ABSL_ASSIGN_OR_RETURN(formats::SavedTokenizer tokenizer, TokenizerToWrite(request));
  ABSL_ASSIGN_OR_RETURN(Description description, DescribeExport(request, tokenizer));
  ABSL_RETURN_IF_ERROR(AddGenerationConfig(request, tokenizer));
  if (request.end_of_answer) AddStopToken(*request.end_of_answer, description.config);
  for (const char* key : {"dtype", "torch_dtype"}) {  // transformers 5 reads one, and 4 the other.
    description.config.Set(key, request.format.bf16 ? "bfloat16" : "float32");
  }
  Exported exported{description.family->name, description.family->model_type};
  ABSL_RETURN_IF_ERROR(
      WriteNewFolder(folder, kConfigName, [&](const std::filesystem::path& hidden) -> absl::Status {
        ABSL_RETURN_IF_ERROR(formats::WriteNamedFiles(tokenizer.files, hidden));
        ABSL_ASSIGN_OR_RETURN(exported.weights,
                              WriteWeights(TensorsToWrite(description, request.model),
                                           request.source, request.format, hidden));
        return formats::WriteFileDurably(hidden / kConfigName, description.config.FileText());
      }));
  return exported;
}

absl::StatusOr<Exported> ExportAdapter(ExportRequest request, const layout::ModelShape& shape,
                                       const std::filesystem::path& base,
                                       const std::filesystem::path& folder) {
  ABSL_ASSIGN_OR_RETURN(const formats::SavedTokenizer tokenizer, TokenizerToWrite(request));
  ABSL_ASSIGN_OR_RETURN(const Description description, DescribeExport(request, tokenizer));
  ABSL_ASSIGN_OR_RETURN(PeftTensors peft,
                        PeftTensorsOf(TensorsToWrite(description, request.model),
                                      description.family->names, shape, request.source));
  peft.config.base = base;
  request.format.max_shard_bytes = INT64_MAX;  // PEFT reads no shards.
  request.format.file_name = kAdapterWeightsName;
  Exported exported{description.family->name, description.family->model_type};
  ABSL_RETURN_IF_ERROR(WriteNewFolder(
      folder, kAdapterConfigName, [&](const std::filesystem::path& hidden) -> absl::Status {
        ABSL_RETURN_IF_ERROR(formats::WriteNamedFiles(tokenizer.files, hidden));
        ABSL_ASSIGN_OR_RETURN(exported.weights,
                              WriteWeights(peft.tensors, peft.source, request.format, hidden));
        return formats::WriteFileDurably(hidden / kAdapterConfigName, PeftConfigText(peft.config));
      }));
  return exported;
}

}  // namespace ballast::hugging_face
