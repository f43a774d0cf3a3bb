#include "formats/checkpoint/publisher.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <functional>
#include <map>
#include <ranges>
#include <set>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/text.h"
#include "formats/checkpoint/folder.h"
#include "formats/checkpoint/kept_model.h"
#include "formats/checkpoint/manifest.h"
#include "formats/files/output_file.h"

namespace ballast::checkpoint {
namespace {

namespace fs = std::filesystem;
using formats::SyncFolder;
using formats::WriteError;

constexpr const char* kLockName = "lock";

struct AttemptFolder {
  fs::path path;
  int attempt = 0;
  std::string job_id;
};

fs::path AttemptPath(const fs::path& save, const std::string& job_id, int attempt) {
  return save / absl::StrCat(".attempt-", attempt, "-", job_id);
}

std::vector<AttemptFolder> ListAttempts(const fs::path& save) {
  std::vector<AttemptFolder> found;
  std::error_code error;
  for (fs::directory_iterator entry(save, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::vector<std::string> parts = absl::StrSplit(entry->path().filename().string(), '-');
    if (int attempt = 0;
        parts.size() == 3 && parts[0] == ".attempt" && absl::SimpleAtoi(parts[1], &attempt)) {
      found.push_back({entry->path(), attempt, parts[2]});
    }
  }
  return found;
}

bool IsAlive(const AttemptFolder& folder) {
  const FileDescriptor lock(open((folder.path / kLockName).c_str(), O_RDONLY | O_CLOEXEC));
  return lock.valid() && flock(lock.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

absl::Status CheckMayReplace(const AttemptFolder& other, const std::string& job_id, int attempt) {
  if (other.job_id == job_id) {
    if (other.attempt <= attempt) return absl::OkStatus();
    return absl::AbortedError(absl::StrFormat("Attempt %d has replaced this one.", other.attempt));
  }
  if (!IsAlive(other)) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrFormat("Job %s is saving in %s. Stop that job, or give --save another folder.",
                      Printable(other.job_id), Quoted(other.path.parent_path().string())));
}

absl::Status Rename(const fs::path& from, const fs::path& to) {
  return rename(from.c_str(), to.c_str()) == 0 ? absl::OkStatus() : WriteError(to, errno);
}

// Of two with the same loss the earlier wins. One whose manifest cannot be read just now is spared.
std::set<fs::path> LowestLosses(const std::deque<fs::path>& checkpoints, int64_t count) {
  std::set<fs::path> best;
  if (count == 0) return best;
  std::multimap<double, fs::path> by_loss;
  for (const fs::path& checkpoint : checkpoints) {
    const absl::StatusOr<v1::CheckpointManifest> manifest = ReadManifest(checkpoint);
    if (absl::IsUnavailable(manifest.status())) best.insert(checkpoint);
    if (manifest.ok() && manifest->progress().has_validation_loss() &&
        std::isfinite(manifest->progress().validation_loss()))
      by_loss.emplace(manifest->progress().validation_loss(), checkpoint);
  }
  for (const auto& [loss, checkpoint] : by_loss | std::views::take(count)) best.insert(checkpoint);
  return best;
}

void RemoveAll(const fs::path& path) {
  std::error_code ignored;  // Anything that is left is removed with the attempt's folder.
  fs::remove_all(path, ignored);
}

}  // namespace

fs::path StagingFolder(const fs::path& save, const std::string& job_id, int attempt,
                       int64_t iteration) {
  return AttemptPath(save, job_id, attempt) / IterationName(iteration);
}

absl::Status CheckNoOtherJobSaves(const fs::path& save, const std::string& job_id) {
  for (const AttemptFolder& other : ListAttempts(save)) {
    ABSL_RETURN_IF_ERROR(CheckMayReplace(other, job_id, other.attempt));
  }
  return absl::OkStatus();
}

Publisher::Publisher(fs::path save, std::string job_id, int attempt)
    : save_(std::move(save)),
      job_id_(std::move(job_id)),
      attempt_(attempt),
      own_(AttemptPath(save_, job_id_, attempt)) {}

absl::Status Publisher::Lock() {
  if (mkdir(own_.c_str(), 0777) != 0 && errno != EEXIST) return WriteError(own_, errno);
  ABSL_RETURN_IF_ERROR(SyncFolder(save_));
  lock_ = FileDescriptor(open((own_ / kLockName).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!lock_.valid()) return WriteError(own_ / kLockName, errno);
  // On a file system without locks, only the coordinator keeps two jobs apart.
  flock(lock_.get(), LOCK_EX);
  return absl::OkStatus();
}

// An attempt that took this one's claim keeps its own folder until it has published a checkpoint.
absl::Status Publisher::CheckNobodyElseCame() const {
  absl::Status replaced = absl::AbortedError(
      absl::StrFormat("Another job or attempt has taken over %s.", Quoted(save_.string())));
  for (const AttemptFolder& other : ListAttempts(save_)) {
    if (other.path != own_) return replaced;
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<fs::path> found, ListCheckpoints(save_));
  if (found.empty()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const v1::CheckpointManifest newest, ReadManifest(found.front()));
  return newest.job_id() == job_id_ && newest.attempt() <= attempt_ ? absl::OkStatus() : replaced;
}

absl::Status Publisher::Renew() {
  std::error_code error;
  if (fs::exists(own_, error) || error || !fs::is_directory(save_, error)) return absl::OkStatus();
  // It looks before it writes, and again after, as `Claim` does.
  ABSL_RETURN_IF_ERROR(CheckNobodyElseCame());
  ABSL_RETURN_IF_ERROR(Lock());
  checkpoints_.reset();
  absl::Status status = CheckNobodyElseCame();
  if (!status.ok()) Release();
  return status;
}

// It creates its own folder before it lists the others, so that of two simultaneous claims at least
// one sees the other.
absl::StatusOr<Publisher> Publisher::Claim(const fs::path& save, const std::string& job_id,
                                           int attempt) {
  ABSL_RETURN_IF_ERROR(formats::CreateFoldersDurably(save));
  Publisher publisher(save, job_id, attempt);
  ABSL_RETURN_IF_ERROR(publisher.Lock());

  const std::vector<AttemptFolder> others = ListAttempts(save);
  for (const AttemptFolder& other : others) {
    if (absl::Status status = CheckMayReplace(other, job_id, attempt); !status.ok()) {
      publisher.Release();
      return status;
    }
  }
  for (const AttemptFolder& other : others) {
    if (other.path == publisher.own_) continue;
    std::error_code ignored;
    absl::Status removed = publisher.Remove(other.path);
    if (!removed.ok() && fs::exists(other.path, ignored)) return removed;
  }
  return publisher;
}

absl::StatusOr<fs::path> Publisher::Publish(const v1::CheckpointManifest& manifest) {
  const std::string name = IterationName(manifest.progress().iteration());
  ABSL_RETURN_IF_ERROR(
      formats::WriteFileDurably(own_ / name / kManifestName, ManifestText(manifest)));
  ABSL_RETURN_IF_ERROR(SyncFolder(own_ / name));
  // Every write comes before the rename, so a full disk publishes nothing.
  ABSL_RETURN_IF_ERROR(formats::WriteFileDurably(own_ / kTrackerName,
                                                 absl::StrCat(manifest.progress().iteration())));
  // An earlier try at this save may have failed after its rename.
  const bool is_published = last_renamed_ == name && access((save_ / name).c_str(), F_OK) == 0;
  if (!is_published) {
    ABSL_RETURN_IF_ERROR(Rename(own_ / name, save_ / name));
    last_renamed_ = name;
    if (checkpoints_) checkpoints_->push_back(save_ / name);
  }
  ABSL_RETURN_IF_ERROR(SyncFolder(save_));
  ABSL_RETURN_IF_ERROR(Rename(own_ / kTrackerName, save_ / kTrackerName));
  ABSL_RETURN_IF_ERROR(SyncFolder(save_));
  return save_ / name;
}

absl::Status Publisher::Track(int64_t iteration) {
  return Replace(save_ / kTrackerName, absl::StrCat(iteration));
}

void Publisher::Discard(int64_t iteration) const { RemoveAll(own_ / IterationName(iteration)); }

absl::StatusOr<fs::path> Publisher::SetAside(const fs::path& checkpoint, std::string_view why) {
  fs::path aside = absl::StrCat(checkpoint.string(), ".", why, "-", RandomHex(4));
  ABSL_RETURN_IF_ERROR(Rename(checkpoint, own_ / ".." / aside.filename()));
  return aside;
}

absl::StatusOr<std::string> Publisher::Keep(std::string_view role, const fs::path& model,
                                            const std::function<void()>& on_progress) {
  ABSL_ASSIGN_OR_RETURN(std::string name, KeptName(role, model));
  if (KeptName(role, save_ / name).value_or("") == name) return name;
  RemoveAll(own_ / name);
  if (mkdir((own_ / name).c_str(), 0777) != 0) return WriteError(own_ / name, errno);
  ABSL_RETURN_IF_ERROR(LinkOrCopyModel(model, own_ / name, on_progress));
  if (access((save_ / name).c_str(), F_OK) == 0) {
    ABSL_RETURN_IF_ERROR(SetAside(save_ / name, "damaged").status());
  }
  ABSL_RETURN_IF_ERROR(Rename(own_ / name, save_ / name));
  ABSL_RETURN_IF_ERROR(SyncFolder(save_));
  return name;
}

absl::Status Publisher::Prune(int64_t keep, bool drops_optimizer, int64_t keep_best) {
  if (keep == 0 && !drops_optimizer) return absl::OkStatus();
  // One that was spared for its loss has left the list, and must compete again.
  if (keep > 0 && keep_best > 0) checkpoints_.reset();
  std::error_code ignored;
  const auto is_gone = [&ignored](const fs::path& one) { return !fs::exists(one, ignored); };
  // A checkpoint that a user has removed must not count as one that is kept.
  if (checkpoints_ && keep > 0 && std::ssize(*checkpoints_) > keep &&
      std::ranges::any_of(*checkpoints_, is_gone))
    checkpoints_.reset();
  if (!checkpoints_) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<fs::path> found, ListCheckpoints(save_));
    checkpoints_.emplace(found.rbegin(), found.rend());
    without_optimizer_ = 0;
  }
  const std::set<fs::path> best = LowestLosses(*checkpoints_, keep > 0 ? keep_best : 0);
  for (; keep > 0 && std::ssize(*checkpoints_) > keep; checkpoints_->pop_front()) {
    const fs::path& oldest = checkpoints_->front();
    ABSL_RETURN_IF_ERROR(best.contains(oldest) ? DropOptimizer(oldest) : Remove(oldest));
    without_optimizer_ -= std::min<size_t>(without_optimizer_, 1);
  }
  for (; drops_optimizer && without_optimizer_ + 1 < checkpoints_->size(); ++without_optimizer_) {
    ABSL_RETURN_IF_ERROR(DropOptimizer((*checkpoints_)[without_optimizer_]));
  }
  return absl::OkStatus();
}

void Publisher::Release() {
  lock_.Close();
  RemoveAll(own_);
}

absl::Status Publisher::Replace(const fs::path& file, const std::string& text) {
  ABSL_RETURN_IF_ERROR(formats::WriteFileDurably(own_ / file.filename(), text));
  ABSL_RETURN_IF_ERROR(Rename(own_ / file.filename(), file));
  return SyncFolder(file.parent_path());
}

absl::Status Publisher::Remove(const fs::path& path) {
  const fs::path trash = own_ / absl::StrCat("removed-", RandomHex(4));
  ABSL_RETURN_IF_ERROR(Rename(path, trash));
  RemoveAll(trash);
  return absl::OkStatus();
}

absl::Status Publisher::DropOptimizer(const fs::path& checkpoint) {
  absl::StatusOr<v1::CheckpointManifest> manifest = ReadManifest(checkpoint);
  if (!manifest.ok() || !manifest->args().no_save_optim() || manifest->optimizer_files().empty()) {
    return absl::OkStatus();
  }
  const auto files = std::exchange(*manifest->mutable_optimizer_files(), {});
  ABSL_RETURN_IF_ERROR(Replace(checkpoint / kManifestName, ManifestText(*manifest)));
  for (const v1::CheckpointManifest::File& file : files) {
    ABSL_RETURN_IF_ERROR(Remove(checkpoint / file.name()));
  }
  return absl::OkStatus();
}

}  // namespace ballast::checkpoint
