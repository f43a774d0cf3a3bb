#pragma once

#include <string>
#include <tuple>

#include "ballast/v1/trainer.pb.h"
#include "common/service/logging.h"

namespace ballast::agent {

// A `RankId` that can key a map.
using RankKey = std::tuple<std::string, int, int>;

inline RankKey KeyOf(const v1::RankId& id) { return {id.job_id(), id.attempt(), id.rank()}; }

inline LogContext ContextOf(const v1::RankId& id) { return {id.job_id(), id.attempt(), id.rank()}; }

}  // namespace ballast::agent
