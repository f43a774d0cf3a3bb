#include "worker/trainer/distributed/comm_stream.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <utility>

#include "worker/trainer/base/device.h"
#include "worker/trainer/base/tracing.h"

namespace ballast::distributed {

void Work::Wait() {
  if (on_thread_.valid()) return on_thread_.get();
  on_stream_->block(base::CurrentStream(on_stream_->device()));
  on_stream_.reset();
}

CommStream::CommStream(c10::Device device, std::string_view track) : track_(track) {
  if (device.is_cpu()) {
    thread_.emplace().Push([track] { tracing::NameThread(track); });
  } else {
    stream_ = c10::impl::VirtualGuardImpl(device.type())
                  .getStreamFromGlobalPool(device, /*isHighPriority=*/true);
  }
}

Work CommStream::Push(std::function<void()> task) {
  if (thread_) return Work(thread_->Push(std::move(task)));
  c10::Event computed(stream_->device_type());
  computed.record(base::CurrentStream(stream_->device()));
  const c10::StreamGuard guard(*stream_);
  computed.block(*stream_);
  const std::string_view own_track = tracing::NameThread(track_);
  task();
  tracing::NameThread(own_track);
  c10::Event done(stream_->device_type());
  done.record(*stream_);
  return Work(std::move(done));
}

}  // namespace ballast::distributed
