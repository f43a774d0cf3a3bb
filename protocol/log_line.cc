#include "protocol/log_line.h"

#include "common/text.h"
#include "google/protobuf/util/time_util.h"

namespace ballast {

v1::Event LogEvent(std::string_view text) {
  v1::Event event;
  *event.mutable_log()->mutable_time() = google::protobuf::util::TimeUtil::GetCurrentTime();
  event.mutable_log()->set_text(Printable(Shortened(text, 16 << 10)));
  return event;
}

}  // namespace ballast
