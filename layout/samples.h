#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace ballast::layout {

// Conversations of any lengths, end to end and without padding. A pair is its chosen sample and
// then its rejected one.
struct Samples {
  std::vector<int32_t> ids;
  // Whether each token is a label, which the token before it predicts. A sample's first never is.
  std::vector<bool> trained;
  std::vector<int64_t> lengths;

  int64_t tokens() const { return std::ssize(ids); }
  int64_t labels() const { return std::count(trained.begin(), trained.end(), true); }

  void Append(const Samples& more) {
    ids.insert(ids.end(), more.ids.begin(), more.ids.end());
    trained.insert(trained.end(), more.trained.begin(), more.trained.end());
    lengths.insert(lengths.end(), more.lengths.begin(), more.lengths.end());
  }
};

}  // namespace ballast::layout
