#include "features/model/saved_flags.h"

#include "common/flags.h"
#include "plan/semantics.h"

namespace ballast::features {

v1::Args SavedFlags(const v1::Facts& facts) {
  v1::Args args = facts.imports() ? facts.model() : facts.checkpoint().args();
  for (const Flag& flag : FlagsOf(v1::Args::descriptor())) flag.FillDefault(args);
  if (!args.has_kv_channels() && args.num_attention_heads() > 0) {
    args.set_kv_channels(args.hidden_size() / args.num_attention_heads());
  }
  args.set_semantics_version(plan::SemanticsOf(facts.checkpoint()));
  return args;
}

}  // namespace ballast::features
