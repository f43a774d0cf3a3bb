#pragma once

#include <span>
#include <string_view>

namespace ballast::server::page {

struct Asset {
  std::string_view name;
  std::string_view content;
};

// The files of `assets/`, which the build puts in the binary.
std::span<const Asset> Assets();

}  // namespace ballast::server::page
