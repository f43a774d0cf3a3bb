#include "worker/trainer/base/device_timer.h"

#include "worker/trainer/base/device.h"

namespace ballast::base {

Moment Moment::Now() {
  Moment now;
  now.on_host_ = Clock::now();
  const at::Device device = ThreadDevice();
  if (device.is_cpu()) return now;
  // libtorch's default flag turns an event's timing off.
  now.event_ = std::make_shared<c10::Event>(device.type(), c10::EventFlag::BACKEND_DEFAULT);
  now.event_->record(CurrentStream(device));
  return now;
}

std::chrono::duration<double> Moment::operator-(const Moment& earlier) const {
  if (!IsOnDevice() || !earlier.IsOnDevice()) return on_host_ - earlier.on_host_;
  for (const Moment* moment : {this, &earlier}) {
    if (!moment->IsReached()) moment->event_->synchronize();
  }
  return std::chrono::duration<double, std::milli>(earlier.event_->elapsedTime(*event_));
}

void DeviceTimer::Add(Moment begin, Moment end) {
  unreached_.emplace_back(std::move(begin), std::move(end));
  for (; !unreached_.empty() && unreached_.front().second.IsReached(); unreached_.pop_front()) {
    seconds_ += (unreached_.front().second - unreached_.front().first).count();
  }
}

double DeviceTimer::Seconds() const {
  double seconds = seconds_;
  for (const auto& [begin, end] : unreached_) seconds += (end - begin).count();
  return seconds;
}

}  // namespace ballast::base
