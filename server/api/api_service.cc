#include "server/api/api_service.h"

#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "server/api/gate.h"

namespace ballast::server {
namespace {

// A status travels in metadata, of which most clients take 8 KiB, and details grow by a third.
constexpr size_t kMaxStatusMessageBytes = 1800;
constexpr size_t kMaxStatusDetailsBytes = 3800;
constexpr size_t kMaxKeyBytes = 256;
constexpr size_t kMaxRequestBytes = 1 << 20;

// How often a watcher with no news looks whether its client is still there.
constexpr absl::Duration kWatchPatience = absl::Milliseconds(250);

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

grpc::Status ApiService::Serve(const char* method, const grpc::ServerContext& context,
                               const google::protobuf::Message& request,
                               const std::function<grpc::Status()>& answer) {
  if (grpc::Status status = Admit(context, Role::kUser, credentials_); !status.ok()) return status;
  if (request.ByteSizeLong() > kMaxRequestBytes) {
    return {
        grpc::StatusCode::INVALID_ARGUMENT,
        "The request is larger than the limit of 1 MiB. Check that it holds a job's flags alone."};
  }
  const Clock::time_point start = Clock::now();
  grpc::Status status = answer();
  metrics_.ObserveCall(method, std::chrono::duration<double>(Clock::now() - start).count());
  return status;
}

grpc::Status ApiService::ValidateJob(grpc::ServerContext* context,
                                     const v1::ValidateJobRequest* request,
                                     v1::ValidateJobResponse* response) {
  return Serve("ValidateJob", *context, *request, [&] {
    *response = features::Resolve(request->spec()).ToResponse();
    return grpc::Status::OK;
  });
}

grpc::Status ApiService::SubmitJob(grpc::ServerContext* context,
                                   const v1::SubmitJobRequest* request, v1::Job* response) {
  return Serve("SubmitJob", *context, *request, [&]() -> grpc::Status {
    if (request->idempotency_key().size() > kMaxKeyBytes) {
      return {grpc::StatusCode::INVALID_ARGUMENT,
              "The idempotency key is longer than 256 bytes. Use a shorter one."};
    }
    const features::Resolution resolution = features::Resolve(request->spec());
    if (!resolution.valid) return Refusal(resolution);
    return Answer(coordinator_.Submit(*request, resolution), response);
  });
}

grpc::Status ApiService::GetJob(grpc::ServerContext* context, const v1::GetJobRequest* request,
                                v1::Job* response) {
  return Serve("GetJob", *context, *request,
               [&] { return Answer(coordinator_.Get(*request), response); });
}

grpc::Status ApiService::ListJobs(grpc::ServerContext* context, const v1::ListJobsRequest* request,
                                  v1::ListJobsResponse* response) {
  return Serve("ListJobs", *context, *request,
               [&] { return Answer(coordinator_.List(*request), response); });
}

// It writes outside the coordinator's lock, from its own cursor, so a slow client delays nobody.
grpc::Status ApiService::WatchJob(grpc::ServerContext* context, const v1::WatchJobRequest* request,
                                  grpc::ServerWriter<v1::Event>* writer) {
  if (grpc::Status status = Admit(*context, Role::kUser, credentials_); !status.ok()) return status;
  const absl::Cleanup leave = [this] { --watchers_; };
  if (++watchers_ > max_watchers_) {
    return {grpc::StatusCode::RESOURCE_EXHAUSTED,
            absl::StrCat("The coordinator has its ", Plural(max_watchers_, "watcher"),
                         " already. Try later, or raise its --max-watchers.")};
  }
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

grpc::Status ApiService::CancelJob(grpc::ServerContext* context,
                                   const v1::CancelJobRequest* request, v1::Job* response) {
  return Serve("CancelJob", *context, *request,
               [&] { return Answer(coordinator_.Cancel(*request), response); });
}

grpc::Status ApiService::ListWorkers(grpc::ServerContext* context,
                                     const v1::ListWorkersRequest* request,
                                     v1::ListWorkersResponse* response) {
  return Serve("ListWorkers", *context, *request, [&] {
    for (v1::Worker& worker : coordinator_.Workers()) *response->add_workers() = std::move(worker);
    return grpc::Status::OK;
  });
}

}  // namespace ballast::server
