#include "common/service/logging.h"

#include <array>
#include <memory>

#include "absl/strings/str_cat.h"
#include "common/text.h"
#include "nlohmann/json.hpp"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"

namespace ballast {
namespace {

struct LogOutput {
  spdlog::logger logger{"ballast", std::make_shared<spdlog::sinks::stderr_sink_mt>()};
  bool json = false;
};

LogOutput& GlobalLogOutput() {
  static auto* const output = new LogOutput;  // Threads may log while the process exits.
  return *output;
}

std::string TextFields(const LogContext& context, std::string_view message) {
  std::string line;
  if (!context.job_id.empty()) absl::StrAppend(&line, "job=", context.job_id, " ");
  if (context.attempt > 0) absl::StrAppend(&line, "attempt=", context.attempt, " ");
  if (context.rank) absl::StrAppend(&line, "rank=", *context.rank, " ");
  return Printable(absl::StrCat(line, message));
}

// Returns a JSON object without its braces, because the logger's pattern adds the time and level.
std::string JsonFields(const LogContext& context, std::string_view message) {
  nlohmann::ordered_json fields;
  if (!context.job_id.empty()) fields["job"] = context.job_id;
  if (context.attempt > 0) fields["attempt"] = context.attempt;
  if (context.rank) fields["rank"] = *context.rank;
  fields["message"] = message;
  const std::string object = fields.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return object.substr(1, object.size() - 2);
}

}  // namespace

void ConfigureLogging(std::string_view daemon, std::string_view format, const std::string& level) {
  LogOutput& output = GlobalLogOutput();
  output.json = format == "json";
  output.logger.set_pattern(
      output.json ? absl::StrCat(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","daemon":")",
                                 daemon, R"(",%v})")
                  : absl::StrCat("%Y-%m-%dT%H:%M:%S.%eZ %l ", daemon, " %v"),
      spdlog::pattern_time_type::utc);
  output.logger.set_level(spdlog::level::from_str(level));
}

void Log(LogLevel level, const LogContext& context, std::string_view message) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err};
  LogOutput& output = GlobalLogOutput();
  const spdlog::level::level_enum severity = kLevels.at(static_cast<size_t>(level));
  if (!output.logger.should_log(severity)) return;
  output.logger.log(severity, "{}",
                    output.json ? JsonFields(context, message) : TextFields(context, message));
}

}  // namespace ballast
