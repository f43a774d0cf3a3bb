#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "ballast/v1/plan.pb.h"

namespace ballast::agent {

// Cores on which this process may run, or the whole cores of its cgroups' least quota; at least 1.
int UsableCores(const std::filesystem::path& root = "/");

// The machine's memory, or the least limit of this process's cgroup and those above it.
// `root` is where /proc and /sys are.
int64_t UsableMemoryBytes(const std::filesystem::path& root = "/");

// Whether NVIDIA's driver shows, natively or through WSL. It costs no start of a trainer.
bool HasGpuDriver(const std::filesystem::path& root = "/");

// What the memory estimate needs to know of a machine whose slots share `cores`.
v1::Facts MachineFacts(int cores, int slots);

std::string HostName();

}  // namespace ballast::agent
