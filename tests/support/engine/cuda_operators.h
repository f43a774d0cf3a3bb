#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/ivalue.h>

#include <map>
#include <string>
#include <vector>

namespace ballast::simulated {

// One call of an operator: its arguments by name, with their tensors on the host.
struct OperatorCall {
  std::map<std::string, c10::IValue> arguments;
  int compute_capability = 0;
  at::Generator generator;  // The device's default one.
};

// Stand-ins for the libtorch operators that only CUDA has, by name. Each refuses what the real one
// refuses or gets wrong, and fills with NaNs what that leaves undefined.
using Operator = std::vector<c10::IValue> (*)(const OperatorCall&);
const std::map<std::string, Operator>& CudaOperators();

}  // namespace ballast::simulated
