#include "worker/trainer/distributed/tree_group.h"

#include <algorithm>
#include <array>

#include <ATen/ops/from_blob.h>

#include "layout/range.h"
#include "worker/trainer/base/tracing.h"

namespace ballast::distributed {
namespace {

// The two halves of what a subtree has beside its root. Either may be empty.
std::array<layout::Range, 2> ChildrenOf(layout::Range subtree) {
  const int64_t middle = subtree.begin + 1 + subtree.size() / 2;
  return {{{subtree.begin + 1, middle}, {middle, subtree.end}}};
}

std::vector<Transfer> WithOtherEnd(const ProcessGroup& link, std::span<std::byte> bytes) {
  if (bytes.empty()) return {};
  return {{1 - link.index(), at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte)}};
}

void SendBytes(const ProcessGroup& link, std::span<std::byte> bytes) {
  link.BatchSendRecv(WithOtherEnd(link, bytes), {});
}

void ReceiveBytes(const ProcessGroup& link, std::span<std::byte> bytes) {
  link.BatchSendRecv({}, WithOtherEnd(link, bytes));
}

std::span<std::byte> WritableBytes(auto& values) {
  return std::as_writable_bytes(std::span(values));
}

}  // namespace

// Forming a link blocks. Each rank forms its parent's first, so they form from the root down.
TreeGroup::TreeGroup(int index, int size, const NewLink& new_link) : index_(index), size_(size) {
  layout::Range subtree{0, size};
  int64_t parent = -1;
  while (subtree.begin != index) {
    parent = subtree.begin;
    const auto [left, right] = ChildrenOf(subtree);
    subtree = left.Contains(index) ? left : right;
  }
  subtree_size_ = static_cast<int>(subtree.size());
  if (parent >= 0) parent_ = new_link(static_cast<int>(parent), index);
  for (const layout::Range child : ChildrenOf(subtree)) {
    if (!child.empty())
      children_.push_back(
          {new_link(index, static_cast<int>(child.begin)), static_cast<int>(child.size())});
  }
}

void TreeGroup::AllReduce(std::vector<int64_t>& values) const {
  if (size_ == 1) return;
  const tracing::Span span("sum over ranks");
  std::vector<int64_t> received(values.size());
  for (const Child& child : children_) {
    ReceiveBytes(child.link, WritableBytes(received));
    // The sum wraps around, which digests rely on.
    std::ranges::transform(values, received, values.begin(),
                           [](uint64_t a, uint64_t b) { return static_cast<int64_t>(a + b); });
  }
  if (index_ > 0) SendBytes(parent_, WritableBytes(values));
  BroadcastValues(values);
}

std::string TreeGroup::Reduce(
    std::string text, const std::function<void(std::string&, const std::string&)>& combine) const {
  std::array<size_t, 1> length{};
  for (const Child& child : children_) {
    ReceiveBytes(child.link, WritableBytes(length));
    std::string received(length.front(), '\0');
    ReceiveBytes(child.link, WritableBytes(received));
    combine(text, received);
  }
  if (index_ == 0) return text;
  length = {text.size()};
  SendBytes(parent_, WritableBytes(length));
  SendBytes(parent_, WritableBytes(text));
  return text;
}

std::string TreeGroup::Broadcast(std::string text) const {
  std::array<size_t, 1> length = {text.size()};
  BroadcastBytes(WritableBytes(length));
  text.resize(length.front());
  BroadcastBytes(WritableBytes(text));
  return text;
}

void TreeGroup::GatherBytes(std::span<std::byte> bytes) const {
  const size_t part = bytes.size() / subtree_size_;
  for (size_t filled = part; const Child& child : children_) {
    ReceiveBytes(child.link, bytes.subspan(filled, part * child.subtree_size));
    filled += part * child.subtree_size;
  }
  if (index_ > 0) SendBytes(parent_, bytes);
}

void TreeGroup::BroadcastBytes(std::span<std::byte> bytes) const {
  if (index_ > 0) ReceiveBytes(parent_, bytes);
  for (const Child& child : children_) SendBytes(child.link, bytes);
}

}  // namespace ballast::distributed
