#include "worker/trainer/distributed/pipeline_links.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <utility>

#include "worker/trainer/distributed/comm_stream.h"

namespace ballast::distributed {
namespace {

// Link s is a group of two ranks, in stage s and in the next one. A stage has two links.
class Ring {
 public:
  // Forming a group blocks, so all ranks form their links in ascending order, which cannot
  // deadlock.
  Ring(const layout::RankGrid& grid, const std::string& kind, const NewGroup& new_group)
      : previous_((grid.stage() + grid.stages - 1) % grid.stages), next_(grid.stage()) {
    for (const int link : {std::min(previous_, next_), std::max(previous_, next_)}) {
      groups_[link] =
          new_group(kind, {grid.PipelinePeer(link), grid.PipelinePeer((link + 1) % grid.stages)});
    }
  }

  int LinkOut(Direction direction) const {
    return direction == Direction::kForward ? next_ : previous_;
  }
  int LinkIn(Direction direction) const {
    return direction == Direction::kForward ? previous_ : next_;
  }

  // Either tensor may be undefined.
  Completion Start(int link, const at::Tensor& outgoing, const at::Tensor& incoming) const {
    const ProcessGroup& pair = groups_.at(link);
    const auto transfers = [&pair](const at::Tensor& tensor) {
      return std::vector<Transfer>(tensor.defined() ? 1 : 0, {1 - pair.index(), tensor});
    };
    return pair.StartBatchSendRecv(transfers(outgoing), transfers(incoming));
  }

 private:
  int previous_;
  int next_;
  std::map<int, ProcessGroup> groups_;
};

// For Gloo. Each direction has its own groups and a thread that sends, so a stage waits only for
// what it needs, and no schedule can deadlock.
class ThreadedLinks final : public PipelineLinks {
 public:
  ThreadedLinks(const layout::RankGrid& grid, const NewGroup& new_group)
      : channels_{{{Ring(grid, "activations", new_group), CommStream(at::kCPU, "activations out")},
                   {Ring(grid, "gradients", new_group), CommStream(at::kCPU, "gradients out")}}} {}

  void BeginPass(Direction direction, layout::PipelineTime /*time*/,
                 const at::Tensor& incoming) override {
    if (!incoming.defined()) return;
    const base::Moment waiting = base::Moment::Now();
    const Ring& ring = ChannelOf(direction).ring;
    ring.Start(ring.LinkIn(direction), {}, incoming)();
    waited_.Add(waiting);
  }

  void Send(Direction direction, at::Tensor tensor) override {
    Channel& channel = ChannelOf(direction);
    channel.sends.push_back(channel.sender.Push(
        [&ring = channel.ring, direction, tensor = std::move(tensor)]() mutable {
          ring.Start(ring.LinkOut(direction), std::exchange(tensor, {}), {})();
        }));
  }

  void WaitForSends(size_t keep) override {
    const base::Moment waiting = base::Moment::Now();
    for (Channel& channel : channels_) {
      for (; channel.sends.size() > keep; channel.sends.pop_front()) channel.sends.front().Wait();
    }
    waited_.Add(waiting);
  }

 private:
  struct Channel {
    Ring ring;
    CommStream sender;
    std::deque<Work> sends;
  };

  Channel& ChannelOf(Direction direction) { return channels_[static_cast<size_t>(direction)]; }

  std::array<Channel, 2> channels_;
};

// For NCCL, where ranks that launch calls in different orders can deadlock. Every rank orders its
// transfers by the time at which they are due, and then by link. A send is therefore held back
// until it is due, and shares one batch with a receive on the same link.
class BatchedLinks final : public PipelineLinks {
 public:
  BatchedLinks(const layout::RankGrid& grid, const NewGroup& new_group)
      : ring_(grid, "pipeline", new_group) {}

  void BeginPass(Direction direction, layout::PipelineTime time,
                 const at::Tensor& incoming) override {
    due_ = time.due;
    if (incoming.defined()) batches_[{time.start, ring_.LinkIn(direction)}].incoming = incoming;
    RunWhile([&] { return batches_.begin()->first.first <= time.start; });
  }

  void Send(Direction direction, at::Tensor tensor) override {
    batches_[{due_, ring_.LinkOut(direction)}].outgoing = std::move(tensor);
  }

  void WaitForSends(size_t keep) override {
    RunWhile([&] { return batches_.size() > keep; });
  }

 private:
  struct Batch {
    at::Tensor outgoing;
    at::Tensor incoming;
  };

  void RunWhile(const std::function<bool()>& condition) {
    const base::Moment waiting = base::Moment::Now();
    std::map<int, Completion> by_link;
    for (; !batches_.empty() && condition(); batches_.erase(batches_.begin())) {
      const auto& [when, batch] = *batches_.begin();
      Completion& completion = by_link[when.second];
      if (completion) completion();
      completion = ring_.Start(when.second, batch.outgoing, batch.incoming);
    }
    for (const auto& [link, completion] : by_link) completion();
    if (!by_link.empty()) waited_.Add(waiting);
  }

  Ring ring_;
  int64_t due_ = 0;                                   // When the result of the current pass is due.
  std::map<std::pair<int64_t, int>, Batch> batches_;  // Keyed by time and link.
};

}  // namespace

std::unique_ptr<PipelineLinks> ConnectStages(const layout::RankGrid& grid, at::Device device,
                                             const NewGroup& new_group) {
  if (device.is_cpu()) return std::make_unique<ThreadedLinks>(grid, new_group);
  return std::make_unique<BatchedLinks>(grid, new_group);
}

}  // namespace ballast::distributed
