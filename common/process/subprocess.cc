#include "common/process/subprocess.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"

namespace ballast {
namespace {

constexpr int kFirstUnsharedFd = 5;
constexpr size_t kMaxLineBytes = 64 << 10;

std::vector<std::string> ChildEnvironment(const std::map<std::string, std::string>& defaults) {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("BALLAST_")) variables.emplace_back(*entry);
  }
  for (const auto& [name, value] : defaults) {
    if (std::getenv(name.c_str()) == nullptr) variables.push_back(absl::StrCat(name, "=", value));
  }
  return variables;
}

std::vector<char*> Pointers(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Runs between fork and exec, where only async-signal-safe calls are allowed.
[[noreturn]] void BecomeChild(const Subprocess::Options& options, pid_t parent, char** argv,
                              char** environment) {
  prctl(PR_SET_PDEATHSIG, options.parent_death_signal);
  if (getppid() != parent) _exit(1);
  setpgid(0, 0);
  // Outside the foreground group, a write to the terminal could otherwise stop the child.
  std::signal(SIGTTOU, SIG_IGN);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);

  // All the sources are duplicated first, because one descriptor's target may be another's source.
  std::array<int, kFirstUnsharedFd> copies{};
  copies[STDIN_FILENO] = fcntl(open("/dev/null", O_RDONLY | O_CLOEXEC), F_DUPFD, kFirstUnsharedFd);
  for (const auto& [target, source] : options.descriptors) {
    copies[target] = fcntl(source, F_DUPFD, kFirstUnsharedFd);
  }
  for (int target = 0; target < kFirstUnsharedFd; ++target) {
    if (copies[target] > 0) dup2(copies[target], target);
  }
  closefrom(kFirstUnsharedFd);  // gRPC's and httplib's sockets are not all close-on-exec.
  execve(argv[0], argv, environment);
  _exit(127);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Subprocess>> Subprocess::Start(const Options& options) {
  std::vector<std::string> words = options.argv;
  std::vector<std::string> variables = ChildEnvironment(options.environment_defaults);
  std::vector<char*> argv = Pointers(words);
  std::vector<char*> environment = Pointers(variables);

  const pid_t parent = getpid();
  const pid_t pid = access(argv[0], X_OK) == 0 ? fork() : -1;
  if (pid == 0) BecomeChild(options, parent, argv.data(), environment.data());
  if (pid < 0) {
    return absl::UnavailableError(
        absl::StrFormat("Cannot start %s: %s.", Quoted(words.front()), ErrnoText(errno)));
  }
  return std::unique_ptr<Subprocess>(new Subprocess(pid));
}

Subprocess::~Subprocess() {
  kill(pid_, SIGKILL);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

bool Subprocess::Signal(int number) {
  siginfo_t info{};
  waitid(P_PID, pid_, &info, WEXITED | WNOWAIT | WNOHANG);
  return info.si_pid == 0 && kill(pid_, number) == 0;
}

std::string Subprocess::Wait() {
  siginfo_t info{};
  while (waitid(P_PID, pid_, &info, WEXITED | WNOWAIT) < 0 && errno == EINTR) {
  }
  if (info.si_code == CLD_EXITED) return absl::StrCat("exited with status ", info.si_status);
  const char* name = sigabbrev_np(info.si_status);
  return name != nullptr ? absl::StrCat("was killed by SIG", name)
                         : absl::StrCat("was killed by signal ", info.si_status);
}

absl::StatusOr<SocketPair> OpenSocketPair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("Cannot open a socket pair: %s.", ErrnoText(errno)));
  }
  return SocketPair{FileDescriptor(ends[0]), FileDescriptor(ends[1])};
}

void ReadLines(int fd, const std::function<bool(std::string_view)>& on_line) {
  std::string line;
  std::array<char, 4096> block{};
  for (;;) {
    const ssize_t count = read(fd, block.data(), block.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) break;
    for (const char letter : std::string_view(block.data(), count)) {
      if (letter != '\n') line += letter;
      if (letter != '\n' && line.size() < kMaxLineBytes) continue;
      if (!on_line(line)) return;
      line.clear();
    }
  }
  if (!line.empty()) on_line(line);
}

std::filesystem::path OwnExecutable() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

}  // namespace ballast
