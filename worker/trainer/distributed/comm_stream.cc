#include "worker/trainer/distributed/comm_stream.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <utility>

#include "worker/trainer/base/device.h"
#include "worker/trainer/base/tracing.h"

namespace ballast::distributed {

void Work::Wait() {
  queued_.get();
  if (done_ != nullptr) done_->block(base::CurrentStream(done_->device()));
}

CommStream::CommStream(const Rendezvous& rendezvous, std::string_view track) {
  if (!rendezvous.device.is_cpu()) {
    stream_ = c10::impl::VirtualGuardImpl(rendezvous.device.type())
                  .getStreamFromGlobalPool(rendezvous.device, /*isHighPriority=*/true);
  }
  if (!rendezvous.UsesNccl()) thread_.emplace().Push([track] { tracing::NameThread(track); });
}

Work CommStream::Push(std::function<void()> task) {
  std::shared_ptr<c10::Event> done;
  if (stream_) {
    const auto computed = std::make_shared<c10::Event>(stream_->device_type());
    computed->record(base::CurrentStream(stream_->device()));
    done = std::make_shared<c10::Event>(stream_->device_type());
    task = [stream = *stream_, computed, done, work = std::move(task)] {
      const c10::StreamGuard guard(stream);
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

}  // namespace ballast::distributed
