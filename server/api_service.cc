#include "server/api_service.h"

#include <string>
#include <utility>

#include "common/text.h"

namespace ballast::server {
namespace {

// A status travels in metadata, of which most clients take 8 KiB, and details grow by a third.
constexpr size_t kMaxStatusMessageBytes = 1800;
constexpr size_t kMaxStatusDetailsBytes = 3800;
constexpr size_t kMaxKeyBytes = 256;

// How often a watcher with no news looks whether its client is still there.
constexpr absl::Duration kWatchPatience = absl::Milliseconds(250);

class CallTimer {
 public:
  CallTimer(CoordinatorMetrics& metrics, const char* method) : metrics_(metrics), method_(method) {}
  ~CallTimer() {
    metrics_.ObserveCall(method_, std::chrono::duration<double>(Clock::now() - start_).count());
  }

 private:
  CoordinatorMetrics& metrics_;
  const char* method_;
  Clock::time_point start_ = Clock::now();
};

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

template <typename Response>
grpc::Status Answer(absl::StatusOr<Response> result, Response* response) {
  if (!result.ok()) return ToGrpc(result.status());
  *response = *std::move(result);
  return grpc::Status::OK;
}

grpc::Status Refusal(const features::Resolution& resolution) {
  std::string message = Shortened(resolution.Errors(), kMaxStatusMessageBytes);
  v1::StatusDetails details;
  details.set_code(grpc::StatusCode::INVALID_ARGUMENT);
  for (const v1::Diagnostic& diagnostic : resolution.diagnostics) {
    if (details.ByteSizeLong() + diagnostic.ByteSizeLong() > kMaxStatusDetailsBytes) {
      message += " ValidateJob lists all the diagnostics.";
      break;
    }
    static_cast<void>(details.add_details()->PackFrom(diagnostic));
  }
  // Clients that read the details insist that the two messages are the same.
  details.set_message(message);
  return {grpc::StatusCode::INVALID_ARGUMENT, message, details.SerializeAsString()};
}

}  // namespace

grpc::Status ApiService::ValidateJob(grpc::ServerContext* /*context*/,
                                     const v1::ValidateJobRequest* request,
                                     v1::ValidateJobResponse* response) {
  const CallTimer timer(metrics_, "ValidateJob");
  *response = features::Resolve(request->spec()).ToResponse();
  return grpc::Status::OK;
}

grpc::Status ApiService::SubmitJob(grpc::ServerContext* /*context*/,
                                   const v1::SubmitJobRequest* request, v1::Job* response) {
  const CallTimer timer(metrics_, "SubmitJob");
  if (request->idempotency_key().size() > kMaxKeyBytes) {
    return {grpc::StatusCode::INVALID_ARGUMENT,
            "The idempotency key is longer than 256 bytes. Use a shorter one."};
  }
  const features::Resolution resolution = features::Resolve(request->spec());
  if (!resolution.valid) return Refusal(resolution);
  return Answer(coordinator_.Submit(*request, resolution), response);
}

grpc::Status ApiService::GetJob(grpc::ServerContext* /*context*/, const v1::GetJobRequest* request,
                                v1::Job* response) {
  const CallTimer timer(metrics_, "GetJob");
  return Answer(coordinator_.Get(*request), response);
}

grpc::Status ApiService::ListJobs(grpc::ServerContext* /*context*/,
                                  const v1::ListJobsRequest* request,
                                  v1::ListJobsResponse* response) {
  const CallTimer timer(metrics_, "ListJobs");
  return Answer(coordinator_.List(*request), response);
}

// It writes outside the coordinator's lock, from its own cursor, so a slow client delays nobody.
grpc::Status ApiService::WatchJob(grpc::ServerContext* context, const v1::WatchJobRequest* request,
                                  grpc::ServerWriter<v1::Event>* writer) {
  const absl::Duration patience = request->no_follow() ? absl::ZeroDuration() : kWatchPatience;
  for (int64_t cursor = request->cursor(); !context->IsCancelled();) {
    const auto page = coordinator_.Events(request->job_id(), cursor, patience);
    if (!page.ok()) return ToGrpc(page.status());
    if (page->events.empty() && (page->job_ended || request->no_follow())) return grpc::Status::OK;
    for (const v1::Event& event : page->events) {
      cursor = event.cursor();
      if (event.has_log() && !request->include_logs()) continue;
      if (!writer->Write(event)) return grpc::Status::CANCELLED;
    }
  }
  return grpc::Status::CANCELLED;
}

grpc::Status ApiService::CancelJob(grpc::ServerContext* /*context*/,
                                   const v1::CancelJobRequest* request, v1::Job* response) {
  const CallTimer timer(metrics_, "CancelJob");
  return Answer(coordinator_.Cancel(*request), response);
}

grpc::Status ApiService::ListWorkers(grpc::ServerContext* /*context*/,
                                     const v1::ListWorkersRequest* /*request*/,
                                     v1::ListWorkersResponse* response) {
  const CallTimer timer(metrics_, "ListWorkers");
  for (v1::Worker& worker : coordinator_.Workers()) *response->add_workers() = std::move(worker);
  return grpc::Status::OK;
}

}  // namespace ballast::server
