#include "data/conversations/packing.h"

#include <functional>
#include <map>
#include <span>
#include <vector>

namespace ballast::data {

Packing Pack(std::span<const int64_t> lengths, int64_t capacity) {
  std::map<int64_t, std::vector<int64_t>, std::greater<>>
      by_length;  // Each list has its first last.
  for (int64_t item = std::ssize(lengths) - 1; item >= 0; --item)
    by_length[lengths[item]].push_back(item);
  Packing packing;
  while (!by_length.empty()) {
    int64_t room = capacity;
    for (auto fit = by_length.begin(); fit != by_length.end(); fit = by_length.lower_bound(room)) {
      room -= fit->first;
      packing.items.push_back(fit->second.back());
      fit->second.pop_back();
      if (fit->second.empty()) by_length.erase(fit);
    }
    packing.row_starts.push_back(std::ssize(packing.items));
  }
  return packing;
}

}  // namespace ballast::data
