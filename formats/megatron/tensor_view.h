#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/megatron/archive.h"
#include "formats/megatron/pickle.h"

namespace ballast::megatron {

using Sizes = std::vector<int64_t>;

// Reads a tuple or a `torch.Size`. Nothing if it has more than 8 numbers, or any is negative.
std::optional<Sizes> SizesIn(const Value& value);
// The product, or nothing if that is above 2^48.
std::optional<int64_t> ElementsOf(const Sizes& sizes);
// Whether the two differ only by axes of size 1.
bool IsSameShape(Sizes one, Sizes other);
std::string SizesText(const Sizes& sizes);

// A tensor of a `torch.save` archive: a strided view of one storage, within which it lies.
struct TensorView {
  enum class Type { kF32, kBf16, kF16 };

  // Nothing unless the value is a well-formed tensor of one of those types.
  static std::optional<TensorView> Of(const Value& value);

  int64_t elements() const { return *ElementsOf(sizes); }
  int64_t element_bytes() const { return type == Type::kF32 ? 4 : 2; }
  // How many elements in a row lie side by side in the storage.
  int64_t ContiguousElements() const;
  // The elements of a contiguous tensor from `first` on, in another shape. They must be there.
  TensorView Reshaped(int64_t first, Sizes shape) const;

  std::string storage;  // The name of the archive's entry.
  Type type = Type::kF32;
  int64_t offset = 0;
  Sizes sizes;
  Sizes strides;
};

// Whether the value is any tensor, even one that `TensorView::Of` refuses.
bool IsTensor(const Value& value);

// Reads an array's elements from `first` on, in row-major order, as exact fp32.
using ElementReader = std::function<absl::Status(int64_t first, std::span<float> values)>;

// `archives` must outlive the reader.
ElementReader ReaderOf(OpenArchives& archives, ArchivePlace place, TensorView view);

}  // namespace ballast::megatron
