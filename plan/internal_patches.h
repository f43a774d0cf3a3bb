#pragma once

#include "ballast/v1/plan.pb.h"

// For the files of this folder. Everything else reads a plan through `read.h`.
namespace ballast::plan {

// The plan's patch of one kind, such as `kRouter`. A missing one reads as a patch whose settings
// are all zero, and whose `has_` accessor is false.
inline const v1::Patch& PatchAt(const v1::Plan& plan, v1::Patch::SettingsCase target) {
  for (const v1::Patch& patch : plan.patches()) {
    if (patch.settings_case() == target) return patch;
  }
  return v1::Patch::default_instance();
}

inline bool HasPatch(const v1::Plan& plan, v1::Patch::SettingsCase target) {
  return PatchAt(plan, target).settings_case() == target;
}

}  // namespace ballast::plan
