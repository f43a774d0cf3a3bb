#pragma once

#include "features/flags/other_args.h"

// The flags whose meaning depends on others. These run after the declared flags are checked and
// before their defaults are filled in, so a flag that is present is one that the user gave.
namespace ballast::features {

// Positions, masks and the embedding.
void SpellModel(OtherArgs& other);

void SpellRouter(OtherArgs& other);

// Gives a layout that Ballast lacks the nearest one that it has.
void ReplaceLayouts(OtherArgs& other);

// Lengths in samples, the loss and the first weights. It needs the final layout.
void SpellTraining(OtherArgs& other);

// "mindspeed_llm.tasks.models.spec.qwen3_spec layer_spec" gives "qwen3_spec", as the table names
// it. Any module that is not MindSpeed-LLM's stays as it is.
std::string ShortSpecName(const std::string& spec);

}  // namespace ballast::features
