#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "ballast/v1/checkpoint.pb.h"
#include "ballast/v1/plan.pb.h"
#include "formats/files/named_files.h"

namespace ballast::checkpoint {

// What each of a job's checkpoints says of where it came from.
struct Provenance {
  formats::NamedFiles assets;
  std::vector<std::string> started_from;
  google::protobuf::RepeatedPtrField<v1::DataFingerprint> data;
  // These are as in the manifest.
  std::string base;
  std::string reference;
  std::string chat_template_date;
};

// The tokenizer that a job trains with after loading a checkpoint: the plan's, which must give the
// checkpoint's ids, or the checkpoint's own copy if the plan's files are gone.
absl::StatusOr<v1::TokenizerPatch> TokenizerAfterLoad(const v1::TokenizerPatch& planned,
                                                      const std::filesystem::path& checkpoint,
                                                      const v1::CheckpointManifest& manifest);

// Reads the tokenizer's files, and the configs in `origin`. Either may be absent.
absl::StatusOr<formats::NamedFiles> CollectAssets(const v1::TokenizerPatch& tokenizer,
                                                  const std::filesystem::path& origin);

// Adds a job's own start to those that led to it. The first stays however many follow.
std::vector<std::string> WithStart(std::vector<std::string> earlier, const std::string& start);

}  // namespace ballast::checkpoint
