#pragma once

#include <string_view>

#include "ballast/v1/trainer.pb.h"

namespace ballast::agent {

inline v1::RankExit MakeRankExit(v1::RankExit::Cause cause, std::string_view message) {
  v1::RankExit exit;
  exit.set_cause(cause);
  exit.set_message(message);
  return exit;
}

}  // namespace ballast::agent
