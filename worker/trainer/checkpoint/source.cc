#include "worker/trainer/checkpoint/source.h"

#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "formats/checkpoint/adapter_source.h"
#include "formats/checkpoint/reader.h"
#include "formats/hugging_face/model_folder.h"
#include "formats/megatron/checkpoint.h"
#include "formats/megatron/folder.h"

namespace ballast::checkpoint {

absl::StatusOr<Source> Source::Open(const std::filesystem::path& path, int rank,
                                    bool with_optimizer) {
  if (hugging_face::IsModelFolder(path)) {
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<hugging_face::Weights> weights,
                          hugging_face::Weights::Open(path));
    return Source{
        .is_hugging_face = true,
        .read = [weights](std::string_view /*kind*/, const std::string& name, int64_t first,
                          std::span<float> values) { return weights->Read(name, first, values); }};
  }
  if (megatron::IsCheckpoint(path)) {
    using Parts = megatron::Checkpoint::Parts;
    ABSL_ASSIGN_OR_RETURN(
        const std::shared_ptr<megatron::Checkpoint> saved,
        megatron::Checkpoint::Open(path,
                                   with_optimizer ? Parts::kWeightsAndOptimizer : Parts::kWeights));
    return Source{.manifest = saved->manifest(),
                  .read = std::bind_front(&megatron::Checkpoint::Read, saved)};
  }
  ABSL_ASSIGN_OR_RETURN(Reader opened, Reader::Open(path, rank));
  const auto reader = std::make_shared<Reader>(std::move(opened));
  return Source{.manifest = reader->manifest(),
                .read = std::bind_front(&Reader::Read, reader),
                .holds = std::bind_front(&Reader::Holds, reader)};
}

absl::StatusOr<Source> Source::OpenAdapters(const std::filesystem::path& path,
                                            const layout::ModelShape& shape) {
  ABSL_ASSIGN_OR_RETURN(const AdapterSource adapters, AdapterSource::Open(path));
  ABSL_ASSIGN_OR_RETURN(const hugging_face::TensorReader read, adapters.ReaderFor(shape, kMasters));
  return Source{.read = [read](std::string_view /*kind*/, const std::string& name, int64_t first,
                               std::span<float> values) { return read(name, first, values); }};
}

}  // namespace ballast::checkpoint
