#pragma once

#include <c10/core/Event.h>

#include <chrono>
#include <deque>
#include <memory>
#include <utility>

namespace ballast::base {

// A point in the calling thread's work. On the CPU it is the host's time. On a GPU it is the time
// at which the current stream gets there, which is known only later.
class Moment {
 public:
  using Clock = std::chrono::steady_clock;

  // It never blocks. The thread's device is the one that it gave to `UseDevice`.
  static Moment Now();

  // When the host was there.
  Clock::time_point on_host() const { return on_host_; }
  bool IsOnDevice() const { return event_ != nullptr; }
  bool IsReached() const { return event_ == nullptr || event_->query(); }
  // Waits for the device to reach both moments.
  std::chrono::duration<double> operator-(const Moment& earlier) const;

 private:
  Clock::time_point on_host_;
  std::shared_ptr<c10::Event> event_;
};

// Adds up intervals between moments, without waiting for the device until it is read. A copy is a
// snapshot of the total so far.
class DeviceTimer {
 public:
  void Add(Moment begin, Moment end = Moment::Now());
  double Seconds() const;

 private:
  double seconds_ = 0;
  std::deque<std::pair<Moment, Moment>> unreached_;
};

}  // namespace ballast::base
