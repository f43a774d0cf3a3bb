#pragma once

#include "common/http_server.h"

namespace ballast::server {
class Coordinator;
}  // namespace ballast::server

namespace ballast::server::page {

// The page at /, its files under /assets/ and its data under /api/. None of them changes anything.
// `coordinator` must outlive the routes.
HttpRoutes Routes(Coordinator& coordinator);

}  // namespace ballast::server::page
