#pragma once

#include <initializer_list>
#include <string_view>

#include "preflight/facts.h"

namespace ballast::preflight {

void Report(v1::Diagnostic::Severity severity, std::initializer_list<const char*> flags,
            std::string_view message, v1::Facts& facts);

// What `load` and `save` hold.
void AddLoadFacts(const v1::Args& args, MissingFiles missing, v1::Facts& facts);

// `args`, with what `load` supplies under them.
v1::Args WithModelFlags(const v1::Args& args, const v1::Facts& facts);

}  // namespace ballast::preflight
