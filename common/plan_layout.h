#pragma once

#include <set>
#include <vector>

#include "ballast/v1/plan.pb.h"
#include "layout/model_shape.h"
#include "layout/moment_format.h"
#include "layout/rank_grid.h"
#include "layout/state_layout.h"

// Reads a plan into the plain structs of `layout/`, so that the memory estimate and the trainer
// cannot read it differently.
namespace ballast {

// The patch at an extension point, or null.
const v1::Patch* FindPatch(const v1::Plan& plan, v1::Patch::SettingsCase target);

inline bool HasPatch(const v1::Plan& plan, v1::Patch::SettingsCase target) {
  return FindPatch(plan, target) != nullptr;
}

// Like `FindPatch`, but a missing patch reads as one whose settings are all zero.
const v1::Patch& PatchOrEmpty(const v1::Plan& plan, v1::Patch::SettingsCase target);

// The flags that a loaded model supplies. A job that names a tokenizer gets none of the model's.
v1::Args SuppliedFlags(v1::Args model, bool job_names_tokenizer);

// As far as the flags tell.
v1::TokenizerPatch TokenizerOf(const v1::Args& args);

layout::ModelShape ShapeOf(const v1::Plan& plan);
layout::RankGrid GridOf(const v1::Plan& plan, int rank);
bool SplitsSequence(const v1::Plan& plan);
layout::LayoutOptions LayoutOptionsOf(const v1::Plan& plan);
int SpareSlotsOf(const v1::Plan& plan);
layout::MomentFormat FirstMomentFormatOf(const v1::Plan& plan);
layout::MomentFormat SecondMomentFormatOf(const v1::Plan& plan);

// Unlike the patches, these count layers from 0.
std::set<int> LayersRecomputingActivation(const v1::Plan& plan);
// No group spans two chunks.
std::vector<layout::Range> RecomputedGroups(const v1::Plan& plan);

}  // namespace ballast
