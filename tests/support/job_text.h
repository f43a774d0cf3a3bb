#pragma once

#include <string>
#include <utility>

#include "absl/strings/str_split.h"
#include "ballast/v1/job.pb.h"

namespace ballast {

// A small valid dense job. `changes` adds flags or overrides them, as in "bf16 world-size=2".
inline v1::JobSpec SmallJob(const std::string& changes = "") {
  const std::string text =
      "num-layers=4 hidden-size=64 num-attention-heads=4 seq-length=32 micro-batch-size=2 "
      "train-iters=100 lr=1e-3 mock-data " +
      changes;
  v1::JobSpec spec;
  for (const std::string_view word : absl::StrSplit(text, ' ', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> flag = absl::StrSplit(word, '=');
    (*spec.mutable_extra_args())[flag.first] = flag.second;
  }
  return spec;
}

}  // namespace ballast
