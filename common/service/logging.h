#pragma once

#include <optional>
#include <string>
#include <string_view>

// The daemons' log, on standard error.
namespace ballast {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

// The job, attempt and rank that a log line is about.
struct LogContext {
  std::string job_id;  // It is empty if the line is about no job.
  int attempt = 0;     // It is 0 if the line is about no attempt.
  std::optional<int> rank;
};

// `format` and `level` are values of the log-format and log-level settings.
void ConfigureLogging(std::string_view daemon, std::string_view format, const std::string& level);

// Writes exactly one line, whatever the message holds. Thread-safe.
void Log(LogLevel level, const LogContext& context, std::string_view message);

}  // namespace ballast
