#pragma once

#include "absl/status/status.h"
#include "formats/checkpoint/reader.h"
#include "worker/trainer/engine.h"

namespace ballast::checkpoint {

// Fills all that this rank owns from a checkpoint, for the experts that its slots now name. Without
// `optimizer`, the moments become 0 and the average starts from the masters. A moment that is held
// in fewer bits than it was saved in rounds to nearest. It talks to no other rank.
absl::Status Restore(Reader& reader, bool optimizer, trainer::Engine& engine);

}  // namespace ballast::checkpoint
