#include "formats/reports/tensorboard.h"

#include <bit>
#include <string>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "ballast/v1/tensorboard.pb.h"

namespace ballast::formats {
namespace {

static_assert(std::endian::native == std::endian::little);

template <typename Number>
std::string BytesOf(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string WithMaskedChecksum(const std::string& bytes) {
  const auto checksum = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
  return bytes + BytesOf<uint32_t>(std::rotr(checksum, 15) + 0xA282EAD8U);
}

// Frames the event as a TFRecord.
std::string RecordOf(v1::TensorBoardEvent event, int64_t step) {
  event.set_wall_time(absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()));
  event.set_step(step);
  const std::string bytes = event.SerializeAsString();
  return WithMaskedChecksum(BytesOf<uint64_t>(bytes.size())) + WithMaskedChecksum(bytes);
}

}  // namespace

absl::StatusOr<TensorBoardWriter> TensorBoardWriter::Open(const std::filesystem::path& folder,
                                                          int64_t first_step) {
  // TensorBoard reads a folder's files in the order of their names.
  const int64_t now = absl::ToUnixMicros(absl::Now());
  const std::string name =
      absl::StrFormat("events.out.tfevents.%010d.%06d.ballast", now / 1000000, now % 1000000);
  ABSL_ASSIGN_OR_RETURN(OutputFile file, OutputFile::Open(folder / name));
  v1::TensorBoardEvent version;
  version.set_file_version("brain.Event:2");
  v1::TensorBoardEvent start;
  start.mutable_session_log()->set_status(v1::TensorBoardEvent::SessionLog::STATUS_START);
  ABSL_RETURN_IF_ERROR(file.Write(RecordOf(version, 0) + RecordOf(start, first_step)));
  return TensorBoardWriter(std::move(file));
}

absl::Status TensorBoardWriter::Write(int64_t step, const Scalars& scalars) {
  v1::TensorBoardEvent event;
  for (const auto& [tag, value] : scalars) {
    v1::TensorBoardEvent::Scalar& scalar = *event.mutable_summary()->add_scalars();
    scalar.set_tag(tag);
    scalar.set_value(static_cast<float>(value));
  }
  return file_.Write(RecordOf(std::move(event), step));
}

}  // namespace ballast::formats
