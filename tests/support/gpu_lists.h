#pragma once

#include <cstdint>
#include <initializer_list>

#include "ballast/v1/trainer.pb.h"

namespace ballast {

// The list that a trainer would report for GPUs with these memory sizes.
inline v1::Gpus GpusOf(std::initializer_list<int64_t> sizes) {
  v1::Gpus gpus;
  for (const int64_t bytes : sizes) gpus.add_gpus()->set_memory_bytes(bytes);
  if (gpus.gpus().empty()) gpus.set_why_none("No CUDA.");
  return gpus;
}

}  // namespace ballast
