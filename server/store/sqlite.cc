#include "server/store/sqlite.h"

#include <sqlite3.h>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "common/text.h"

namespace ballast::server {
namespace {

// The values outlive the statement's run, so SQLite need not copy them.
int Bind(sqlite3_stmt* statement, int index, const Database::Value& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    return sqlite3_bind_int64(statement, index, *integer);
  }
  if (const auto* text = std::get_if<std::string_view>(&value)) {
    return sqlite3_bind_text64(statement, index, text->data(), text->size(), nullptr, SQLITE_UTF8);
  }
  if (const auto* blob = std::get_if<Database::Blob>(&value)) {
    return sqlite3_bind_blob64(statement, index, blob->bytes.data(), blob->bytes.size(), nullptr);
  }
  return sqlite3_bind_null(statement, index);
}

}  // namespace

int64_t Database::Row::Integer(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::string_view Database::Row::Bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {data, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

void Database::Closer::operator()(sqlite3* connection) const { sqlite3_close_v2(connection); }
void Database::Closer::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

absl::StatusOr<Database> Database::Open(const std::filesystem::path& path) {
  Database database;
  database.path_ = path.string();
  sqlite3* connection = nullptr;
  const int result = sqlite3_open_v2(path.c_str(), &connection,
                                     SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, nullptr);
  database.connection_.reset(connection);
  if (result != SQLITE_OK) return database.LastError();
  sqlite3_busy_timeout(connection, 5000);  // Someone may be reading it with the sqlite3 shell.
  return database;
}

absl::Status Database::Run(const std::string& sql, std::initializer_list<Value> values,
                           const std::function<absl::Status(const Row&)>& on_row) {
  std::unique_ptr<sqlite3_stmt, Closer>& statement = statements_[sql];
  if (statement == nullptr) {
    sqlite3_stmt* prepared = nullptr;
    if (sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &prepared, nullptr) != SQLITE_OK) {
      return LastError();
    }
    statement.reset(prepared);
  }
  const absl::Cleanup reset = [&statement, &sql] {
    sqlite3_reset(statement.get());
    sqlite3_clear_bindings(statement.get());
    // A PRAGMA may take effect when it is prepared, so it cannot be reused.
    if (sql.starts_with("PRAGMA")) statement.reset();
  };
  int index = 0;
  for (const Value& value : values) {
    if (Bind(statement.get(), ++index, value) != SQLITE_OK) return LastError();
  }
  int result = sqlite3_step(statement.get());
  for (; result == SQLITE_ROW; result = sqlite3_step(statement.get())) {
    if (!on_row) continue;
    ABSL_RETURN_IF_ERROR(on_row(Row(statement.get())));
  }
  return result == SQLITE_DONE ? absl::OkStatus() : LastError();
}

absl::Status Database::Transact(const std::function<absl::Status()>& body) {
  ABSL_RETURN_IF_ERROR(Run("BEGIN IMMEDIATE"));
  absl::Status status = body();
  if (status.ok()) status = Run("COMMIT");
  if (!status.ok()) Run("ROLLBACK").IgnoreError();  // Some errors have rolled back already.
  return status;
}

void Database::KeepLogOnClose() {
  sqlite3_db_config(connection_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
}

int64_t Database::rows_changed() const { return sqlite3_changes64(connection_.get()); }
int64_t Database::inserted_id() const { return sqlite3_last_insert_rowid(connection_.get()); }

absl::Status Database::LastError() const {
  return absl::InternalError(absl::StrFormat("The job store %s failed: %s. Check --state-dir.",
                                             Quoted(path_), sqlite3_errmsg(connection_.get())));
}

}  // namespace ballast::server
