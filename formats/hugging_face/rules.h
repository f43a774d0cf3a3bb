#pragma once

#include <span>
#include <string_view>

#include "formats/hugging_face/architecture.h"
#include "formats/hugging_face/config.h"

// The parts from which a family's row translates between config.json and flags.
namespace ballast::hugging_face {

// A key of the config that is one flag.
struct Key {
  enum Kind { kInteger, kIntegerOrNull, kReal, kSwitch, kNegatedSwitch };

  std::string_view name;
  std::string_view flag;
  Kind kind = kInteger;
};

void ReadKeys(std::span<const Key> keys, Config& config, v1::Args& args);
// A flag that has no value leaves its key alone.
void WriteKeys(std::span<const Key> keys, const v1::Args& args, Config& config);

// Keys and flags that depend on each other. A rule runs after the family's keys, and `read` only if
// all before it passed. `write` gives the nearest valid config; its caller checks by reading that.
struct Rule {
  void (*read)(Config&, Architecture&) = nullptr;
  void (*write)(const Architecture&, Config&) = nullptr;
};

extern const Rule kGeluMlp;
extern const Rule kHeadsDivideWidth;
extern const Rule kGroupedHeads;
extern const Rule kLlamaBiases;
extern const Rule kWindow;
extern const Rule kSwitchedWindow;
extern const Rule kLatentAttention;
extern const Rule kRotary;

extern const Rule kListedDenseLayers;
extern const Rule kLeadingDenseLayers;
extern const Rule kGatedSharedExpert;
extern const Rule kCountedSharedExperts;
extern const Rule kGreedyRouter;
extern const Rule kSteeredRouter;

}  // namespace ballast::hugging_face
