#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ballast::data {

// Rows of items, each of which is in exactly one.
struct Packing {
  std::vector<int64_t> items;
  std::vector<int64_t> row_starts = {0};  // Where each row begins in `items`, and then their end.

  int64_t rows() const { return std::ssize(row_starts) - 1; }
};

// As in MindSpeed-LLM, a row takes the longest remaining item that fits, until none does. Of
// equally long ones it takes the first. No length is above `capacity`.
Packing Pack(std::span<const int64_t> lengths, int64_t capacity);

}  // namespace ballast::data
