#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "absl/status/statusor.h"

struct sqlite3;
struct sqlite3_stmt;

namespace ballast::server {

// A SQLite connection that binds every value and reuses its statements. Not thread-safe.
class Database {
 public:
  struct Blob {
    std::string bytes;
  };
  using Value = std::variant<std::nullptr_t, int64_t, std::string_view, Blob>;

  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    int64_t Integer(int column) const;
    std::string_view Bytes(int column) const;  // The view is valid until the next row.

   private:
    sqlite3_stmt* statement_;
  };

  static absl::StatusOr<Database> Open(const std::filesystem::path& path);

  // Runs one statement, with a `?` for each value.
  absl::Status Run(const std::string& sql, std::initializer_list<Value> values = {},
                   const std::function<absl::Status(const Row&)>& on_row = {});

  // Commits if `body` succeeds, and otherwise rolls back.
  absl::Status Transact(const std::function<absl::Status()>& body);

  // Keeps the write-ahead log on closing. By default SQLite merges it into the file and deletes it.
  void KeepLogOnClose();

  // These describe the last statement that was run.
  int64_t rows_changed() const;
  int64_t inserted_id() const;

 private:
  struct Closer {
    void operator()(sqlite3* connection) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  absl::Status LastError() const;

  std::string path_;
  std::unique_ptr<sqlite3, Closer> connection_;
  std::map<std::string, std::unique_ptr<sqlite3_stmt, Closer>> statements_;
};

}  // namespace ballast::server
