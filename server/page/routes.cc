#include "server/page/routes.h"

#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/coordinator/coordinator.h"
#include "server/page/assets.h"
#include "server/page/job_cache.h"
#include "server/page/json.h"

namespace ballast::server::page {
namespace {

constexpr int kJobsPerPage = 50;

// Trusted Types make the browser refuse any string as markup, so users' text can only be text.
constexpr const char* kContentPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

// Wraps a handler with authentication and the security headers. Every route of the page uses it.
HttpHandler WithAuthAndHeaders(HttpHandler handler, const std::string& token) {
  return [handler = std::move(handler), token](const HttpRequest& request) {
    const bool authenticated = token.empty() || HasToken(request.authorization, token);
    HttpResponse response =
        authenticated
            ? handler(request)
            : HttpResponse{.status = 401,
                           .body = "Sign in with any name, and the users' token as the password.\n",
                           .headers = {{"WWW-Authenticate", R"(Basic realm="Ballast")"}}};
    response.headers.insert({{"Cache-Control", "no-store"},
                             {"Content-Security-Policy", kContentPolicy},
                             {"Cross-Origin-Opener-Policy", "same-origin"},
                             {"Cross-Origin-Resource-Policy", "same-origin"},
                             {"Referrer-Policy", "no-referrer"},
                             {"X-Content-Type-Options", "nosniff"},
                             {"X-Frame-Options", "DENY"}});
    return response;
  };
}

const char* ContentType(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  return "application/octet-stream";
}

int HttpStatus(const absl::Status& error) {
  if (absl::IsNotFound(error)) return 404;
  return absl::IsInvalidArgument(error) ? 400 : 500;
}

HttpResponse JsonResponse(absl::StatusOr<std::string> json) {
  if (json.ok()) return {.content_type = "application/json", .body = *std::move(json)};
  return {.status = HttpStatus(json.status()), .body = absl::StrCat(json.status().message(), "\n")};
}

absl::StatusOr<std::string> ClusterData(Coordinator& coordinator, const HttpRequest& request) {
  v1::ListJobsRequest list;
  list.set_page_size(kJobsPerPage);
  list.set_page_token(request.Parameter("page_token"));
  ABSL_ASSIGN_OR_RETURN(const v1::ListJobsResponse jobs, coordinator.List(list));
  return ClusterJson(jobs, coordinator.Workers());
}

absl::StatusOr<std::string> JobData(JobCache& cache, const HttpRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const JobView view, cache.View(request.Parameter("id")));
  return JobJson(view);
}

}  // namespace

HttpRoutes Routes(Coordinator& coordinator, const std::string& token) {
  HttpRoutes routes;
  for (const Asset& asset : Assets()) {
    const std::string path =
        asset.name == "index.html" ? "/" : absl::StrCat("/assets/", asset.name);
    routes[path] = [&asset](const HttpRequest&) {
      return HttpResponse{.content_type = ContentType(asset.name),
                          .body = std::string(asset.content)};
    };
  }
  routes["/api/cluster"] = [&coordinator](const HttpRequest& request) {
    return JsonResponse(ClusterData(coordinator, request));
  };
  routes["/api/job"] = [cache =
                            std::make_shared<JobCache>(coordinator)](const HttpRequest& request) {
    return JsonResponse(JobData(*cache, request));
  };
  for (auto& [path, handler] : routes) handler = WithAuthAndHeaders(std::move(handler), token);
  return routes;
}

}  // namespace ballast::server::page
