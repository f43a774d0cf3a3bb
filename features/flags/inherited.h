#pragma once

#include "features/job/job.h"

namespace ballast::features {

// Points `load` at what the job really starts from: its pretrained checkpoint, the base of its PEFT
// folder, or under a rerun its own `save` folder.
void ChooseLoad(Job& job);

// Gives each flag that is declared to be inherited, and that the job lacks, the value that it has
// in what the job loads.
void InheritFlags(Job& job);

}  // namespace ballast::features
