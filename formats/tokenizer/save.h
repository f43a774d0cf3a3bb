#pragma once

#include "absl/status/statusor.h"
#include "ballast/v1/plan.pb.h"
#include "formats/files/named_files.h"

namespace ballast::formats {

struct SavedTokenizer {
  NamedFiles files;
  int32_t end_of_document = -1;  // It is -1 if there is none.
  bool end_is_changed = false;   // The patch names another end than the tokenizer's settings do.
};

// The files from which transformers' AutoTokenizer makes the same tokenizer. NullTokenizer has
// none. A tokenizer that came with settings keeps all its files, and what the patch does not change
// in them.
absl::StatusOr<SavedTokenizer> SaveTokenizer(const v1::TokenizerPatch& patch);

}  // namespace ballast::formats
