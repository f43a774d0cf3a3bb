#pragma once

#include <filesystem>

#include "preflight/facts.h"

namespace ballast::preflight {

// Adds the adapters that a job starts from, and the model of its `ref-model`. It also checks the
// frozen models that the `loaded` checkpoint needs. Returns the folder that may hold the loaded
// model's own chat template.
std::filesystem::path AddFrozenFacts(const v1::Args& args, const std::filesystem::path& loaded,
                                     MissingFiles missing, v1::Facts& facts);

}  // namespace ballast::preflight
