#pragma once

#include <string>

#include "preflight/facts.h"

namespace ballast::preflight {

// Opens the job's data as its ranks will, and adds its sizes or what is wrong with it.
// `loaded_template` is the chat template that came with the loaded model, if any.
void AddDataFacts(const v1::Args& args, const v1::TokenizerPatch& tokenizer,
                  const std::string& loaded_template, MissingFiles missing, v1::Facts& facts);

}  // namespace ballast::preflight
