#include "worker/agent/coordinator_link.h"

#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/service/logging.h"

namespace ballast::agent {
namespace {

constexpr absl::Duration kReconnectDelay = absl::Milliseconds(200);
constexpr absl::Duration kGoodbyeTimeout = absl::Seconds(1);

v1::WorkerMessage MessageOf(const v1::RankReport& report) {
  v1::WorkerMessage message;
  *message.mutable_report() = report;
  return message;
}

}  // namespace

CoordinatorLink::CoordinatorLink(const Address& coordinator, const Credentials& credentials)
    : address_(coordinator.ToString()),
      channel_(coordinator, credentials, credentials.worker_token),
      stub_(v1::WorkerLink::NewStub(channel_.get())) {}

void CoordinatorLink::Start(v1::Worker self, Handler handle) {
  self_ = std::move(self);
  handle_ = std::move(handle);
  thread_ = std::thread([this] { Run(); });
}

void CoordinatorLink::Stop() {
  if (!thread_.joinable()) return;
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    outgoing_.emplace_back().mutable_goodbye();
    const auto closed = [this] { return context_ == nullptr; };
    if (!mutex_.AwaitWithTimeout(absl::Condition(&closed), kGoodbyeTimeout)) context_->TryCancel();
  }
  thread_.join();
}

bool CoordinatorLink::connected() {
  const absl::MutexLock lock(mutex_);
  return welcomed_;
}

void CoordinatorLink::Report(const v1::RankId& id, v1::TrainerReport body) {
  const absl::MutexLock lock(mutex_);
  // Expert loads are large and soon superseded, so they are dropped during an outage.
  if (body.has_expert_loads() && !welcomed_) return;
  v1::RankReport& report = unacknowledged_.emplace_back();
  *report.mutable_id() = id;
  report.set_sequence(++last_sequence_);
  *report.mutable_body() = std::move(body);
  // The welcome resends all unacknowledged reports in order, and none may overtake them.
  if (welcomed_) outgoing_.push_back(MessageOf(report));
}

void CoordinatorLink::NotePhase(const v1::RankId& id, std::string_view phase) {
  const absl::MutexLock lock(mutex_);
  if (const auto rank = ranks_.find(KeyOf(id)); rank != ranks_.end()) rank->second.set_phase(phase);
}

void CoordinatorLink::AnnounceDraining() {
  const absl::MutexLock lock(mutex_);
  self_.set_draining(true);  // After a reconnect, the hello message then says so too.
  if (context_ != nullptr) outgoing_.emplace_back().mutable_draining();
}

void CoordinatorLink::QueueHeartbeat() {
  v1::Heartbeat& heartbeat = *outgoing_.emplace_back().mutable_heartbeat();
  for (const auto& [key, rank] : ranks_) *heartbeat.add_ranks() = rank;
  last_heartbeat_ = absl::Now();
}

void CoordinatorLink::Reply(v1::FactsReply facts) {
  const absl::MutexLock lock(mutex_);
  if (context_ != nullptr) *outgoing_.emplace_back().mutable_facts() = std::move(facts);
}

void CoordinatorLink::Run() {
  for (std::optional<grpc::StatusCode> logged_error;;) {
    const grpc::Status status = RunStream();
    const absl::MutexLock lock(mutex_);
    if (stopping_) return;
    // Each new kind of error is logged, so a refusal shows even after the coordinator was
    // unreachable.
    if (std::exchange(welcomed_, false) || logged_error != status.error_code()) {
      logged_error = status.error_code();
      Log(LogLevel::kWarning, {},
          absl::StrFormat("No link to the coordinator at %s (%s). Retrying; running ranks go on.",
                          address_, status.error_message()));
    }
    if (mutex_.AwaitWithTimeout(absl::Condition(&stopping_), kReconnectDelay)) return;
  }
}

grpc::Status CoordinatorLink::RunStream() {
  grpc::ClientContext context;
  channel_.AddCallMetadata(context);
  {
    const absl::MutexLock lock(mutex_);
    if (stopping_) return grpc::Status::CANCELLED;
    context_ = &context;
    outgoing_.clear();
    v1::Hello& hello = *outgoing_.emplace_back().mutable_hello();
    *hello.mutable_worker() = self_;
    for (const auto& [key, rank] : ranks_) *hello.add_ranks() = rank.id();
  }
  const std::unique_ptr<Stream> stream = stub_->Attach(&context);
  std::thread writer([&] { WriteUntilClosed(*stream); });
  for (v1::CoordinatorMessage message; stream->Read(&message);) Receive(message);
  {
    const absl::MutexLock lock(mutex_);
    context_ = nullptr;
  }
  writer.join();
  return stream->Finish();
}

void CoordinatorLink::WriteUntilClosed(Stream& stream) {
  const auto has_work = [this] { return context_ == nullptr || !outgoing_.empty(); };
  for (;;) {
    v1::WorkerMessage message;
    {
      const absl::MutexLock lock(mutex_);
      mutex_.AwaitWithTimeout(absl::Condition(&has_work), heartbeat_);
      if (context_ == nullptr) return;
      if (outgoing_.empty() || absl::Now() - last_heartbeat_ > heartbeat_) QueueHeartbeat();
      message = std::move(outgoing_.front());
      outgoing_.pop_front();
    }
    if (!stream.Write(message)) return;
  }
}

void CoordinatorLink::Receive(const v1::CoordinatorMessage& message) {
  {
    const absl::MutexLock lock(mutex_);
    if (message.has_welcome()) {
      welcomed_ = true;
      heartbeat_ = absl::Seconds(message.welcome().heartbeat_seconds());
      QueueHeartbeat();  // This wakes the writer, which then uses the new interval.
      for (const v1::RankReport& report : unacknowledged_) outgoing_.push_back(MessageOf(report));
      Log(LogLevel::kInfo, {}, absl::StrFormat("Joined the coordinator at %s.", address_));
      return;
    }
    if (message.has_acknowledged()) {
      for (;
           !unacknowledged_.empty() && unacknowledged_.front().sequence() <= message.acknowledged();
           unacknowledged_.pop_front()) {
        const v1::RankReport& report = unacknowledged_.front();
        if (report.body().has_exit()) ranks_.erase(KeyOf(report.id()));
      }
      return;
    }
    if (message.has_start())
      *ranks_[KeyOf(message.start().id())].mutable_id() = message.start().id();
  }
  handle_(message);
}

}  // namespace ballast::agent
