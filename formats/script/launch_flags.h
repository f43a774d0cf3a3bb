#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/flags.h"
#include "formats/script/launcher.h"
#include "formats/script/unknowns.h"

namespace ballast::formats::script {

struct LaunchFlag {
  // If it has no name, it stands for unknown words that could hold any flags.
  Setting setting;
  // Why its value cannot be known, if it cannot.
  std::optional<Unknown> unknown;
  // An unset variable that was expanded inside the value, which is therefore incomplete.
  std::optional<Unknown> hole;
  bool is_placeholder = false;  // The value is like "<Specify path>", for the user to fill in.
};

// The launch's world-size, then its program's flags. A repeated flag keeps its last value.
std::vector<LaunchFlag> FlagsOfLaunch(const Launch& launch, const Unknowns& unknowns);

}  // namespace ballast::formats::script
