#pragma once

#include <span>
#include <string_view>

#include "formats/hugging_face/architecture.h"
#include "formats/hugging_face/config.h"

// The building blocks with which a family translates between config.json and flags.
namespace ballast::hugging_face {

// A key of the config that maps directly to one flag.
struct Key {
  enum Kind { kInteger, kIntegerOrNull, kReal, kSwitch, kNegatedSwitch };

  std::string_view name;
  std::string_view flag;
  Kind kind = kInteger;
};

void ReadKeys(std::span<const Key> keys, Config& config, v1::Args& args);
// A flag that has no value leaves its key alone.
void WriteKeys(std::span<const Key> keys, const v1::Args& args, Config& config);

// Translates keys and flags that depend on each other. Rules run after the family's plain keys, and
// `read` runs only if there has been no error. Either may be null. `write` gives the nearest valid
// config, which the caller reads back to see whether it is exact.
struct Rule {
  void (*read)(Config&, Architecture&) = nullptr;
  void (*write)(const Architecture&, Config&) = nullptr;
};

extern const Rule kGeluMlp;
extern const Rule kHeadsDivideHiddenSize;
extern const Rule kGroupedQueryAttention;
extern const Rule kLlamaBiases;
extern const Rule kLatentAttention;
extern const Rule kContextLength;
extern const Rule kQkvBias;
extern const Rule kPredictionLayers;
extern const Rule kGemmaScales;
extern const Rule kScoreCap;

extern const Rule kRope;
// These two must come before `kRope`, and the third after it.
extern const Rule kPartialRope;
extern const Rule kWindowRope;
extern const Rule kNamedPlainRope;

extern const Rule kSlidingWindow;
extern const Rule kMistralWindows;
extern const Rule kAlternateWindows;
extern const Rule kGemma3Windows;
extern const Rule kQwenWindows;
extern const Rule kNoWindow;

extern const Rule kListedDenseLayers;
extern const Rule kLeadingDenseLayers;
extern const Rule kGatedSharedExpert;
extern const Rule kCountedSharedExperts;
extern const Rule kGreedyRouter;
extern const Rule kExpertBiasRouter;

}  // namespace ballast::hugging_face
