#pragma once

#include <cstdint>
#include <stdexcept>

namespace ballast::jinja {

// A template is untrusted, so everything that it can make grow has a limit.
inline constexpr int64_t kMaxSourceBytes = 1 << 20;
inline constexpr int64_t kMaxValueBytes = 64 << 20;  // It also bounds the output.
inline constexpr int kMaxDepth = 100;                // Of syntax, and of lists and dictionaries.
inline constexpr int kMaxCallDepth = 400;            // Of nested evaluations, macros included.
inline constexpr int64_t kMaxSteps = 4'000'000;
// A step is one node of the syntax, one item of a list, or this many bytes of text.
inline constexpr int64_t kBytesPerStep = 64;

// A fault of a template, or a value past a limit. Its message lacks the full stop.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Call it before a value of that size is built.
inline void CheckSize(int64_t bytes) {
  if (bytes > kMaxValueBytes) throw Error("a value grows beyond 64 MiB");
}

// What is left of one rendering's steps.
class Budget {
 public:
  void Spend(int64_t steps) {
    left_ -= steps;
    if (left_ < 0) throw Error("it takes more than 4,000,000 steps");
  }

 private:
  int64_t left_ = kMaxSteps;
};

// Counts one level of a recursion while it lives.
class DepthGuard {
 public:
  DepthGuard(int& depth, int limit) : depth_(depth) {
    if (depth_ >= limit) throw Error("it is nested too deeply");
    ++depth_;
  }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;
  ~DepthGuard() { --depth_; }

 private:
  int& depth_;
};

}  // namespace ballast::jinja
