#include "features/rules.h"

namespace ballast::features {

void CheckLayerRecompute(Job& job) {
  const bool wanted = job.Given("recompute-granularity");
  if (wanted) {
    job.Error({"recompute-granularity"},
              "--recompute-granularity is not supported. Remove it; "
              "--recompute-activation-function frees part of each layer.");
  }
  job.WarnIfIdle({"recompute-method", "recompute-num-layers"}, wanted, "recompute-granularity",
                 "full");
}

}  // namespace ballast::features
