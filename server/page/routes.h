#pragma once

#include "common/service/http_server.h"

namespace ballast::server {
class Coordinator;
}  // namespace ballast::server

namespace ballast::server::page {

// The page at /, its files under /assets/ and its data under /api/. None of them changes anything.
// `coordinator` must outlive the routes.
// They need the token, unless it is empty.
HttpRoutes Routes(Coordinator& coordinator, const std::string& token);

}  // namespace ballast::server::page
