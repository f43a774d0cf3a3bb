#include "worker/trainer/checkpoint/saver.h"

#include <sys/stat.h>

#include <cerrno>
#include <memory>
#include <stdexcept>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "formats/checkpoint/manifest.h"
#include "formats/files/output_file.h"
#include "plan/read.h"
#include "protocol/log_line.h"
#include "worker/trainer/base/progress.h"
#include "worker/trainer/base/tracing.h"
#include "worker/trainer/checkpoint/agreement.h"

namespace ballast::checkpoint {
namespace {

namespace fs = std::filesystem;

std::string FileName(int64_t rank, bool moments) {
  return absl::StrFormat("rank_%05d%s.safetensors", rank, moments ? ".optimizer" : "");
}

}  // namespace

Saver::Saver(const v1::Assignment& assignment, const distributed::ProcessGroup& group,
             trainer::Engine& engine, std::optional<Publisher> publisher,
             std::function<void(const v1::Event&)> on_event)
    : assignment_(assignment),
      patch_(PatchOrEmpty(assignment.plan(), v1::Patch::kCheckpointWriter).checkpoint_writer()),
      group_(group),
      engine_(engine),
      publisher_(std::move(publisher)),
      on_event_(std::move(on_event)),
      snapshot_(
          engine,
          /*holds_biases=*/plan::GridOf(assignment.plan(), group.index()).index_in_stage() == 0,
          patch_.in_background()) {}

void Saver::Save(v1::CheckpointManifest manifest, bool must_succeed) {
  const auto task = std::make_shared<Task>();
  Wait();
  const v1::Plan& plan = assignment_.plan();
  const bool finished = manifest.progress().iteration() >= plan.args().train_iters();
  manifest.set_job_id(assignment_.id().job_id());
  manifest.set_attempt(assignment_.id().attempt());
  manifest.set_parameters(plan.parameters());
  manifest.set_optimizer_steps(engine_.optimizer().steps());
  *manifest.mutable_args() = plan.args();
  task->manifest = std::move(manifest);
  task->slices = snapshot_.Take();
  // Until the job has finished, its newest checkpoint is what a restart needs.
  task->with_optimizer = !finished || !patch_.drop_optimizer();
  task->must_succeed = must_succeed || !patch_.continue_on_failure();
  if (patch_.in_background()) task->stall_seconds = task->since_start.Seconds();
  under_way_ = writer_.Push([this, task] { Run(*task); });
  if (!patch_.in_background()) Wait();
}

void Saver::ThrowIfFailed() {
  if (under_way_.valid() &&
      under_way_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    under_way_.get();
  }
}

void Saver::Wait() {
  engine_.phases().Enter(Phase::kCheckpoint);
  if (under_way_.valid()) under_way_.get();
}

void Saver::Close() {
  Wait();
  if (published_ && publisher_) publisher_->Release();
}

void Saver::Run(Task& task) {
  tracing::NameThread("checkpoints");
  const tracing::Span span("save");
  const int64_t iteration = task.manifest.progress().iteration();
  const absl::StatusOr<Receipt> own = WriteOwnFiles(task);
  absl::Status status = Agree(group_, own.status(), /*name_rank=*/true);
  absl::Status first_ranks;
  if (status.ok()) {
    const std::vector<Receipt> receipts = group_.AllGatherValues<Receipt>({*own});
    if (publisher_) first_ranks = Publish(task, receipts);
  }
  if (publisher_) publisher_->Discard(iteration);
  // Also when all went well: no rank may end, and so end the others, before rank 0 is done.
  status.Update(Agree(group_, first_ranks, /*name_rank=*/true));
  published_ = status.ok();
  if (published_) return;
  const std::string message = absl::StrFormat(
      "The checkpoint of step %d was not saved, because of %s", iteration, status.message());
  if (task.must_succeed) {
    throw std::runtime_error(absl::StrCat(message,
                                          " Earlier checkpoints are whole. Mend the folder, and go "
                                          "on with `ballast resume` or --load."));
  }
  if (publisher_) on_event_(LogEvent(absl::StrCat(message, " Training goes on.")));
}

absl::StatusOr<Saver::Receipt> Saver::WriteOwnFiles(Task& task) {
  const fs::path folder =
      StagingFolder(patch_.folder(), assignment_.id().job_id(), assignment_.id().attempt(),
                    task.manifest.progress().iteration());
  if (mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST)
    return formats::WriteError(folder, errno);
  const auto write = [&](bool moments,
                         std::vector<SliceSource>& sources) -> absl::StatusOr<Receipt::File> {
    ABSL_ASSIGN_OR_RETURN(const v1::CheckpointManifest::File file,
                          WriteSliceFile(folder / FileName(group_.index(), moments),
                                         std::move(sources), progress::Note));
    return Receipt::File{file.bytes(), file.header_crc32c()};
  };
  Receipt receipt;
  ABSL_ASSIGN_OR_RETURN(receipt.weights, write(false, task.slices.weights));
  if (task.with_optimizer) {
    ABSL_ASSIGN_OR_RETURN(receipt.moments, write(true, task.slices.moments));
  }
  ABSL_RETURN_IF_ERROR(formats::SyncFolder(folder));
  receipt.digests = snapshot_.digests();
  return receipt;
}

absl::Status Saver::Publish(Task& task, const std::vector<Receipt>& receipts) {
  v1::CheckpointManifest& manifest = task.manifest;
  v1::Event event;
  v1::CheckpointEvent& saved = *event.mutable_checkpoint();
  Snapshot::Digests digests;
  for (int64_t rank = 0; rank < std::ssize(receipts); ++rank) {
    const auto list = [&](bool moments, Receipt::File file, v1::CheckpointManifest::File& entry) {
      entry.set_name(FileName(rank, moments));
      entry.set_bytes(file.bytes);
      entry.set_header_crc32c(static_cast<uint32_t>(file.header_crc32c));
      saved.set_bytes(saved.bytes() + file.bytes);
    };
    list(false, receipts[rank].weights, *manifest.add_files());
    if (task.with_optimizer) list(true, receipts[rank].moments, *manifest.add_optimizer_files());
    digests.masters += receipts[rank].digests.masters;
    digests.averages += receipts[rank].digests.averages;
  }
  manifest.set_weights_digest(DigestText(digests.masters));
  if (HasPatch(assignment_.plan(), v1::Patch::kUpdateRule)) {
    manifest.set_ema_digest(DigestText(digests.averages));
  }
  ABSL_ASSIGN_OR_RETURN(const fs::path path, publisher_->Publish(manifest));
  if (const absl::Status pruned = publisher_->Prune(patch_.keep(), patch_.drop_optimizer());
      !pruned.ok()) {
    on_event_(LogEvent(absl::StrCat("Older checkpoints were not pruned: ", pruned.message())));
  }
  saved.set_iteration(manifest.progress().iteration());
  saved.set_path(path.string());
  saved.set_seconds(task.since_start.Seconds());
  saved.set_stall_seconds(task.stall_seconds.value_or(saved.seconds()));
  on_event_(event);
  on_event_(
      LogEvent(absl::StrFormat("Saved step %d to %s: %s in %.2f s.", saved.iteration(),
                               Quoted(saved.path()), FormatBytes(saved.bytes()), saved.seconds())));
  return absl::OkStatus();
}

}  // namespace ballast::checkpoint
