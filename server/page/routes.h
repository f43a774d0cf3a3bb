#pragma once

#include <string>

#include "common/service/http_server.h"

namespace ballast::server {
class Coordinator;
}  // namespace ballast::server

namespace ballast::server::page {

// The read-only routes of the web page: the page at /, its files under /assets/ and its data under
// /api/. They require `token`, unless it is empty. `coordinator` must outlive them.
HttpRoutes Routes(Coordinator& coordinator, const std::string& token);

}  // namespace ballast::server::page
