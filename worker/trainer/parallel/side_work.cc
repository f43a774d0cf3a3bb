#include "worker/trainer/parallel/side_work.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <utility>

#include "worker/trainer/timeline.h"

namespace ballast::parallel {
namespace {

c10::Stream CurrentStream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

}  // namespace

void Pending::Wait() {
  queued_.get();
  if (done_ != nullptr) done_->block(CurrentStream(done_->device()));
}

SideWork::SideWork(const Meeting& meeting, std::string_view track) {
  if (!meeting.device.is_cpu()) {
    stream_ = c10::impl::VirtualGuardImpl(meeting.device.type())
                  .getStreamFromGlobalPool(meeting.device, /*isHighPriority=*/true);
  }
  if (!meeting.UsesNccl()) thread_.emplace().Push([track] { timeline::NameThread(track); });
}

Pending SideWork::Push(std::function<void()> task) {
  std::shared_ptr<c10::Event> done;
  if (stream_) {
    const auto computed = std::make_shared<c10::Event>(stream_->device_type());
    computed->record(CurrentStream(stream_->device()));
    done = std::make_shared<c10::Event>(stream_->device_type());
    task = [stream = *stream_, computed, done, work = std::move(task)] {
      const c10::StreamGuard aside(stream);
      computed->block(stream);
      work();
      done->record(stream);
    };
  }
  if (thread_) return {thread_->Push(std::move(task)), done};
  task();
  std::promise<void> queued;
  queued.set_value();
  return {queued.get_future(), done};
}

}  // namespace ballast::parallel
