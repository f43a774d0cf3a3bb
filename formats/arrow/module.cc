// The module through which Ballast reads Parquet, Zstandard and bzip2.

#include <algorithm>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "arrow/io/compressed.h"
#include "arrow/io/file.h"
#include "arrow/record_batch.h"
#include "arrow/util/compression.h"
#include "formats/arrow/row_json.h"
#include "formats/files/byte_source.h"
#include "parquet/arrow/reader.h"
#include "parquet/file_reader.h"

namespace ballast::formats {
namespace {

constexpr int64_t kRowsAtOnce = 256;
constexpr int64_t kUnpackedAtOnce = 1 << 20;

class ArrowSource final : public ByteSource {
 public:
  ArrowSource(std::string path, std::string format)
      : path_(std::move(path)), format_(std::move(format)) {}

  std::string Read(size_t count, std::string& bytes) override try {
    arrow::Status status = file_ == nullptr ? Open() : arrow::Status::OK();
    while (status.ok() && !at_end_ && ready_.size() < count)
      status = rows_ != nullptr ? ReadRows() : Unpack();
    bytes.append(ready_, 0, count);
    ready_.erase(0, count);
    return status.ok() ? "" : status.ToString();
  } catch (const std::exception& error) {
    return error.what();
  }

  int64_t position() const override { return position_; }

 private:
  arrow::Status Open() {
    ARROW_ASSIGN_OR_RAISE(file_, arrow::io::ReadableFile::Open(path_));
    if (format_ != "parquet") {
      ARROW_ASSIGN_OR_RAISE(
          codec_, arrow::util::Codec::Create(format_ == "zstd" ? arrow::Compression::ZSTD
                                                               : arrow::Compression::BZ2));
      return arrow::io::CompressedInputStream::Make(codec_.get(), file_).Value(&unpacked_);
    }
    // Without these, Arrow would hold whole row groups, or the whole file.
    parquet::ReaderProperties storage;
    storage.enable_buffered_stream();
    storage.set_buffer_size(kUnpackedAtOnce);
    storage.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties columns;
    columns.set_pre_buffer(false);
    columns.set_batch_size(kRowsAtOnce);
    columns.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    ARROW_RETURN_NOT_OK(builder.Open(file_, storage));
    ARROW_ASSIGN_OR_RAISE(table_, builder.properties(columns)->Build());
    return table_->GetRecordBatchReader().Value(&rows_);
  }

  arrow::Status Unpack() {
    ARROW_ASSIGN_OR_RAISE(const auto block, unpacked_->Read(kUnpackedAtOnce));
    ready_ += std::string_view(*block);
    at_end_ = block->size() == 0;
    return file_->Tell().Value(&position_);
  }

  arrow::Status ReadRows() {
    ARROW_ASSIGN_OR_RAISE(const auto batch, rows_->Next());
    at_end_ = batch == nullptr;
    if (at_end_) return arrow::Status::OK();
    ARROW_RETURN_NOT_OK(batch->ValidateFull());
    ARROW_ASSIGN_OR_RAISE(const auto records, batch->ToStructArray());
    for (int64_t row = 0; row < records->length(); ++row) {
      AppendJson(*records, row, ready_);
      ready_ += '\n';
    }
    rows_read_ += records->length();
    ARROW_ASSIGN_OR_RAISE(const int64_t size, file_->GetSize());
    const int64_t all_rows =
        std::max(rows_read_ + 1, table_->parquet_reader()->metadata()->num_rows());
    position_ = static_cast<int64_t>(static_cast<double>(rows_read_) / all_rows * size);
    return arrow::Status::OK();
  }

  std::string path_;
  std::string format_;
  std::shared_ptr<arrow::io::ReadableFile> file_;
  std::unique_ptr<arrow::util::Codec> codec_;
  std::shared_ptr<arrow::io::CompressedInputStream> unpacked_;
  std::unique_ptr<parquet::arrow::FileReader> table_;
  std::unique_ptr<arrow::RecordBatchReader> rows_;
  std::string ready_;
  int64_t rows_read_ = 0;
  int64_t position_ = 0;
  bool at_end_ = false;
};

}  // namespace

extern "C" ByteSource* BallastOpenWithArrow(const char* path, const char* format) {
  return new ArrowSource(path, format);
}

}  // namespace ballast::formats
