#include "formats/hugging_face/export.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "absl/status/status_macros.h"
#include "formats/files/output_file.h"
#include "formats/hugging_face/description.h"
#include "formats/hugging_face/model_folder.h"
#include "formats/hugging_face/new_folder.h"
#include "formats/tokenizer/tokenizer.h"

namespace ballast::hugging_face {
namespace {

// Returns the tokenizer's end-of-document id, or -1 if it has none.
absl::StatusOr<int64_t> EndOfDocument(const v1::TokenizerPatch& patch) {
  if (patch.has_end_of_document()) return patch.end_of_document();
  if (patch.type() == "NullTokenizer") return patch.vocab_size() - 1;
  if (patch.type() == "ByteTokenizer") return 256;
  ABSL_ASSIGN_OR_RETURN(const auto tokenizer, formats::OpenTokenizer(patch));
  return tokenizer->end_of_document();
}

absl::StatusOr<Description> DescribeOrigin(const std::filesystem::path& origin) {
  if (!IsModelFolder(origin)) return absl::NotFoundError("no origin");
  ABSL_ASSIGN_OR_RETURN(Config config, Config::Read(origin));
  return Describe(std::move(config));
}

absl::StatusOr<Description> DescribeExport(const ExportRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const int64_t end, EndOfDocument(request.tokenizer));
  if (auto origin = DescribeOrigin(request.origin);
      origin.ok() && Differences(request.model, origin->model).empty()) {
    // NullTokenizer's last id stands in for an end that the origin did not have.
    const bool is_known = end >= 0 && (request.tokenizer.type() != "NullTokenizer" ||
                                       request.tokenizer.has_end_of_document());
    if (is_known && std::ranges::count(origin->end_tokens, end) == 0) {
      origin->config.Set("eos_token_id", end);
    }
    origin->config.Erase("auto_map");  // It refers to Python files, which are not copied.
    return origin;
  }
  ABSL_ASSIGN_OR_RETURN(Description found, FindFamily(request.model));
  // If these were left out, they would default to the ids of the family's own tokenizer.
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    found.config.Set(key, nullptr);
  }
  if (end >= 0) found.config.Set("eos_token_id", end);
  return found;
}

std::vector<StoredTensor> AllTensors(const Names& names, const Architecture& model) {
  std::vector<StoredTensor> tensors = OuterTensors(names, model);
  for (int layer = 0; layer < model.flags.num_layers(); ++layer) {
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
  ABSL_ASSIGN_OR_RETURN(Description description, DescribeExport(request));
  for (const char* key : {"dtype", "torch_dtype"}) {  // transformers 5 reads one, and 4 the other.
    description.config.Set(key, request.format.bf16 ? "bfloat16" : "float32");
  }
  Exported exported{description.family->name, description.family->model_type};
  ABSL_RETURN_IF_ERROR(
      WriteNewFolder(folder, kConfigName, [&](const std::filesystem::path& hidden) -> absl::Status {
        ABSL_RETURN_IF_ERROR(formats::SaveTokenizer(request.tokenizer, hidden));
        ABSL_ASSIGN_OR_RETURN(exported.weights,
                              WriteWeights(TensorsToWrite(description, request.model),
                                           request.source, request.format, hidden));
        return formats::WriteFileDurably(hidden / kConfigName, description.config.FileText());
      }));
  return exported;
}

}  // namespace ballast::hugging_face
