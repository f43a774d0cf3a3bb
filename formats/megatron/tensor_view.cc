#include "formats/megatron/tensor_view.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "formats/megatron/refusal.h"
#include "formats/safetensors/halves.h"

namespace ballast::megatron {
namespace {

constexpr int64_t kMaxStoredElements = int64_t{1} << 48;

// The arguments of `_rebuild_tensor_v2`: storage, offset, sizes, strides, requires_grad, hooks. A
// parameter, or a tensor with attributes, wraps that call in another.
const Value& RebuildArguments(const Value& value) {
  const bool is_parameter = value.Is("torch._utils", "_rebuild_parameter") ||
                            value.Is("torch._utils", "_rebuild_parameter_with_state");
  const Value& tensor = is_parameter ? value.Argument(0) : value;
  if (tensor.Is("torch._tensor", "_rebuild_from_type_v2") &&
      tensor.Argument(0).Is("torch._utils", "_rebuild_tensor_v2")) {
    return tensor.Argument(2);
  }
  const bool is_plain = tensor.Is("torch._utils", "_rebuild_tensor_v2");
  return is_plain && tensor.arguments != nullptr ? *tensor.arguments : Value::None();
}

std::optional<TensorView::Type> StorageType(const Value& type) {
  if (type.Is("torch", "FloatStorage")) return TensorView::Type::kF32;
  if (type.Is("torch", "BFloat16Storage")) return TensorView::Type::kBf16;
  if (type.Is("torch", "HalfStorage")) return TensorView::Type::kF16;
  return std::nullopt;
}

// The storage's elements from the view's first to its last. It is a double, which cannot overflow.
double SpanOf(const TensorView& view) {
  double span = 1;
  for (size_t axis = 0; axis < view.sizes.size(); ++axis) {
    if (view.sizes[axis] == 0) return 0;
    span += static_cast<double>(view.sizes[axis] - 1) * static_cast<double>(view.strides[axis]);
  }
  return span;
}

class ViewReader {
 public:
  ViewReader(OpenArchives& archives, ArchivePlace place, TensorView view)
      : archives_(&archives), place_(std::move(place)), view_(std::move(view)) {}

  absl::Status operator()(int64_t first, std::span<float> values) {
    if (first < 0 || first + std::ssize(values) > view_.elements())
      return Damaged(place_.file, "has a tensor that is smaller than the model's");
    const int64_t run = view_.ContiguousElements();
    // A transposed matrix would take a read for each element, so it is read whole.
    constexpr int64_t kShortestRead = 64;
    const bool is_scattered = run < std::min(kShortestRead, view_.elements());
    if (is_scattered && whole_.empty()) {
      ABSL_RETURN_IF_ERROR(ReadWhole());
    }
    while (!values.empty()) {
      const int64_t count = std::min(run - first % run, std::ssize(values));
      if (is_scattered) {
        std::copy_n(whole_.begin() + PositionOf(first), count, values.begin());
      } else {
        ABSL_RETURN_IF_ERROR(ReadStorage(view_.offset + PositionOf(first), values.first(count)));
      }
      values = values.subspan(count);
      first += count;
    }
    return absl::OkStatus();
  }

 private:
  int64_t PositionOf(int64_t element) const {
    int64_t position = 0;
    for (size_t axis = view_.sizes.size(); axis-- > 0; element /= view_.sizes[axis])
      position += element % view_.sizes[axis] * view_.strides[axis];
    return position;
  }

  absl::Status ReadWhole() {
    ABSL_ASSIGN_OR_RETURN(Archive* const archive, archives_->At(place_));
    ABSL_ASSIGN_OR_RETURN(const int64_t bytes, archive->SizeOf(view_.storage));
    const auto span = static_cast<int64_t>(SpanOf(view_));
    if (span * view_.element_bytes() > bytes)
      return Damaged(place_.file, absl::StrCat("has too few bytes in ", Quoted(view_.storage)));
    std::vector<float> whole(span);
    ABSL_RETURN_IF_ERROR(ReadStorage(view_.offset, whole));
    whole_ = std::move(whole);
    return absl::OkStatus();
  }

  absl::Status ReadStorage(int64_t position, std::span<float> values) {
    ABSL_ASSIGN_OR_RETURN(Archive* const archive, archives_->At(place_));
    const int64_t offset = position * view_.element_bytes();
    if (view_.type == TensorView::Type::kF32)
      return archive->Read(view_.storage, offset, std::as_writable_bytes(values));
    std::vector<uint16_t> halves(values.size());
    ABSL_RETURN_IF_ERROR(
        archive->Read(view_.storage, offset, std::as_writable_bytes(std::span(halves))));
    safetensors::WidenHalves(halves, view_.type == TensorView::Type::kBf16, values);
    return absl::OkStatus();
  }

  OpenArchives* archives_;
  ArchivePlace place_;
  TensorView view_;
  std::vector<float> whole_;
};

}  // namespace

std::optional<Sizes> SizesIn(const Value& value) {
  const Value& list = value.Is("torch", "Size") ? value.Argument(0) : value;
  if (list.kind != Value::Kind::kList || list.items.size() > 8) return std::nullopt;
  Sizes sizes;
  for (const Value* item : list.items) sizes.push_back(item->Count().value_or(-1));
  if (std::ranges::count(sizes, -1) > 0) return std::nullopt;
  return sizes;
}

std::optional<int64_t> ElementsOf(const Sizes& sizes) {
  int64_t product = 1;
  for (const int64_t size : sizes) {
    if (size > 0 && product > kMaxStoredElements / size) return std::nullopt;
    product *= size;
  }
  return product;
}

bool IsSameShape(Sizes one, Sizes other) {
  std::erase(one, 1);
  std::erase(other, 1);
  return one == other;
}

std::string SizesText(const Sizes& sizes) {
  return absl::StrCat("[", absl::StrJoin(sizes, " x "), "]");
}

std::optional<TensorView> TensorView::Of(const Value& value) {
  const Value& arguments = RebuildArguments(value);
  // The storage's persistent id is ("storage", type, key, device, elements).
  const Value& id = arguments.At(0);
  const std::optional<Type> stored = StorageType(id.Argument(1));
  const std::string_view key = id.Argument(2).text;
  const int64_t capacity = id.Argument(4).Count().value_or(-1);
  const std::optional<int64_t> start = arguments.At(1).Count();
  std::optional<Sizes> shape = SizesIn(arguments.At(2));
  std::optional<Sizes> steps = SizesIn(arguments.At(3));
  // A seventh argument marks a view whose values are negated or conjugated.
  if (!stored || key.empty() || key.size() > 64 || !start || !shape || !steps ||
      shape->size() != steps->size() || !arguments.At(6).items.empty() ||
      capacity > kMaxStoredElements || ElementsOf(*shape).value_or(INT64_MAX) > capacity) {
    return std::nullopt;
  }
  TensorView view{Archive::StorageName(key), *stored, *start, *std::move(shape), *std::move(steps)};
  if (static_cast<double>(*start) + SpanOf(view) > static_cast<double>(capacity))
    return std::nullopt;
  return view;
}

int64_t TensorView::ContiguousElements() const {
  int64_t run = 1;
  for (size_t axis = sizes.size(); axis-- > 0; run *= sizes[axis]) {
    if (sizes[axis] == 0 || (sizes[axis] > 1 && strides[axis] != run)) break;
  }
  return run;
}

TensorView TensorView::Reshaped(int64_t first, Sizes shape) const {
  Sizes steps(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) steps[axis - 1] = steps[axis] * shape[axis];
  return {storage, type, offset + first, std::move(shape), std::move(steps)};
}

bool IsTensor(const Value& value) {
  return value.kind == Value::Kind::kObject && value.module.starts_with("torch._") &&
         value.text.starts_with("_rebuild_");
}

ElementReader ReaderOf(OpenArchives& archives, ArchivePlace place, TensorView view) {
  return ViewReader(archives, std::move(place), std::move(view));
}

}  // namespace ballast::megatron
