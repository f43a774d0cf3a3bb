#pragma once

#include "ballast/v1/job.pb.h"
#include "features/layouts/flag_changes.h"
#include "features/layouts/layout.h"

namespace ballast::features::layouts {

// Unsets the flags with which the job asks for any layout, also one that Ballast replaces.
FlagChanges WithoutLayout(const v1::JobSpec& spec);

// Adds the flags that ask for a layout to `flags`.
FlagChanges LayoutFlags(const Layout& layout, bool has_experts, FlagChanges flags);

// Spells out what decides the job's training, and has a default that depends on the layout. `args`
// are its effective flags.
FlagChanges PinnedFlags(const v1::JobSpec& spec, const v1::Args& args);

}  // namespace ballast::features::layouts
