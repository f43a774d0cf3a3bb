#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "ballast/v1/plan.pb.h"

namespace ballast::agent {

// The number of cores in this process's affinity mask, capped by its cgroups' CPU quota rounded
// down. It is at least 1. Here and below, `root` is the folder that holds /proc, /sys and /dev.
int UsableCores(const std::filesystem::path& root = "/");

// The machine's memory, capped by the limits of this process's cgroup and those above it.
int64_t UsableMemoryBytes(const std::filesystem::path& root = "/");

// Whether NVIDIA's driver is present, natively or through WSL. It only looks for device files.
bool HasGpuDriver(const std::filesystem::path& root = "/");

// What the memory estimate needs to know of a machine whose slots share `cores`.
v1::Facts MachineFacts(int cores, int slots);

std::string HostName();

}  // namespace ballast::agent
