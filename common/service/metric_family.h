#pragma once

#include <string>

#include "prometheus/detail/builder.h"
#include "prometheus/family.h"
#include "prometheus/registry.h"

namespace ballast {

// Registers a Prometheus metric family of any type, such as `prometheus::Gauge`.
template <typename Metric>
prometheus::Family<Metric>& AddFamily(prometheus::Registry& registry, const std::string& name,
                                      const std::string& help) {
  return prometheus::detail::Builder<Metric>().Name(name).Help(help).Register(registry);
}

}  // namespace ballast
