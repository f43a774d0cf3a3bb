#pragma once

#include "features/flags/other_args.h"

// Flag aliases whose meaning depends on other flags. These functions run after the declared flags
// are checked and before their defaults are filled in, so a flag that is present is one that the
// user gave.
namespace ballast::features {

// Applies --no-bias-gelu-fusion. It must come before a loaded model supplies its own GELU.
void ApplyGeluAlias(OtherArgs& other);

// Applies the aliases for position embeddings, attention masks and the embedding's scale.
void ApplyModelAliases(OtherArgs& other);

// Applies MindSpeed-LLM's balancing types and its other aliases for MoE layers.
void ApplyRouterAliases(OtherArgs& other);

// Replaces a parallel layout that Ballast lacks with the nearest one that it has.
void ReplaceLayouts(OtherArgs& other);

// Applies the aliases for tuning, for lengths in samples and for the loss. It must follow
// `ReplaceLayouts`, because the global batch size depends on the layout.
void ApplyTrainingAliases(OtherArgs& other);

// "mindspeed_llm.tasks.models.spec.qwen3_spec layer_spec" gives "qwen3_spec", as the table names
// it. Any module that is not MindSpeed-LLM's stays as it is.
std::string ShortSpecName(const std::string& spec);

}  // namespace ballast::features
