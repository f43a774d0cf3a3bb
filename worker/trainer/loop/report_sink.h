#pragma once

#include <string_view>

#include "ballast/v1/trainer.pb.h"
#include "protocol/log_line.h"

namespace ballast::trainer {

// Where a rank sends its events, log lines and metrics. Thread-safe.
class ReportSink {
 public:
  virtual ~ReportSink() = default;

  virtual void Send(const v1::TrainerReport& report) = 0;

  void SendEvent(const v1::Event& event) {
    v1::TrainerReport report;
    *report.mutable_event() = event;
    Send(report);
  }
  void Log(std::string_view line) { SendEvent(LogEvent(line)); }
};

}  // namespace ballast::trainer
