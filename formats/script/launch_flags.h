#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/flags.h"
#include "formats/script/launcher.h"
#include "formats/script/unknowns.h"

namespace ballast::formats::script {

struct LaunchFlag {
  // Without a name, words that may hold any flags.
  Setting setting;
  // Why its value cannot be known, if it cannot.
  std::optional<Unknown> unknown;
  // A variable that is not set, and so has left a hole in its value.
  std::optional<Unknown> hole;
  bool is_placeholder = false;
};

// The launch's world-size, then its program's flags. Of a repeated flag only the last is kept.
std::vector<LaunchFlag> FlagsOfLaunch(const Launch& launch, const Unknowns& unknowns);

}  // namespace ballast::formats::script
