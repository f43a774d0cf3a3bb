#pragma once

#include <sys/types.h>

#include <csignal>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/system/file_descriptor.h"

namespace ballast {

// A child in a process group of its own, so that a terminal's Ctrl-C reaches only its parent.
// Thread-safe.
class Subprocess {
 public:
  struct Options {
    std::vector<std::string> argv;  // Starts with the program's path. No shell reads it.
    // The child gets the parent's environment less the BALLAST_* variables, plus these where unset.
    std::map<std::string, std::string> environment_defaults;
    // The child's descriptor, from 1 to 4, to the parent's. Input is /dev/null.
    std::map<int, int> descriptors;
    // The child gets this when the thread that started it ends, however that happens.
    int parent_death_signal = SIGKILL;
  };

  static absl::StatusOr<std::unique_ptr<Subprocess>> Start(const Options& options);

  // Kills and reaps a child that is still there.
  ~Subprocess();

  // Returns false if the child had already ended.
  bool Signal(int number);

  // Waits for the end, and says how it came: "exited with status 1", "was killed by SIGKILL".
  std::string Wait();

 private:
  explicit Subprocess(pid_t pid) : pid_(pid) {}

  // The child stays a zombie until the destructor, so its id cannot pass to another process.
  const pid_t pid_;
};

struct SocketPair {
  FileDescriptor parent;
  FileDescriptor child;
};

// A connected pair of stream sockets that no child inherits by accident.
absl::StatusOr<SocketPair> OpenSocketPair();

// Calls `on_line` for each line until the other end closes or it returns false.
void ReadLines(int fd, const std::function<bool(std::string_view)>& on_line);

std::filesystem::path OwnExecutable();

// The trainer that is installed beside this program.
std::string OwnTrainer();

}  // namespace ballast
