#include "worker/trainer/loop/training_loop.h"

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_format.h"
#include "common/system/stopwatch.h"
#include "formats/files/retry.h"
#include "plan/read.h"
#include "worker/trainer/base/progress.h"
#include "worker/trainer/checkpoint/loader.h"
#include "worker/trainer/checkpoint/saver.h"
#include "worker/trainer/loop/throw_if_error.h"
#include "worker/trainer/loop/trainer.h"

namespace ballast::trainer {
namespace {

bool IsMultiple(int64_t iteration, int64_t interval) {
  return interval > 0 && iteration % interval == 0;
}

// The check of the job's files has found the data, so one that is missing now may come back.
std::unique_ptr<BatchSource> OpenData(const v1::Plan& plan, const checkpoint::ResumePoint& resume,
                                      const JobConfig& job,
                                      distributed::Communicator& communicator) {
  absl::StatusOr<DataConfig> config = plan::DataConfigOf(plan.args(), resume.tokenizer);
  ThrowIfError(config.status());
  if (config->chat) config->chat = resume.chat;
  absl::StatusOr<std::unique_ptr<BatchSource>> data;
  formats::RetryFor(job.storage_retry_seconds, [&] {
    progress::Note();
    data = BatchSource::Open(*config, job, communicator);
    return !absl::IsUnavailable(data.status()) && !absl::IsNotFound(data.status());
  });
  ThrowIfError(data.status());
  return *std::move(data);
}

// Claims the job's folder. A job that will load weights does not draw any first.
JobConfig AfterClaim(JobConfig job, checkpoint::Loader& loader) {
  const absl::StatusOr<bool> loads = loader.Claim();
  ThrowIfError(loads.status());
  job.engine.model.draws_weights = !*loads;
  return job;
}

// After each step come its evaluation, its checkpoint and then its placement. A job that resumes
// picks up within that order, so a checkpoint need not know whether more steps will follow.
class TrainingLoop {
 public:
  TrainingLoop(const v1::Assignment& assignment, const JobConfig& job,
               distributed::Communicator& communicator, StopRequest& stop, ReportSink& sink)
      : assignment_(assignment),
        loader_(assignment, job, communicator.world(),
                [this](std::string_view line) { trainer_.Log(line); }),
        job_(AfterClaim(job, loader_)),
        loop_(job.loop),
        save_(job.save.value_or(SaveConfig())),
        communicator_(communicator),
        stop_(stop),
        sink_(sink),
        trainer_(job_, communicator, sink) {}

  v1::RankExit Run() {
    // An earlier attempt may have died after its save at an exit interval. This one then exits too.
    bool may_exit = Resume();
    if (loop_.skip_train) {
      return Evaluate(layout::kValidation) && Evaluate(layout::kTest)
                 ? Close(v1::RankExit::CAUSE_FINISHED, "")
                 : Stopped();
    }
    for (Signals signals;; may_exit = true) {
      if (evaluation_due_ && !Evaluate(layout::kValidation)) return SaveAndStop();
      evaluation_due_ = false;
      if (iteration() >= loop_.train_iters) return Finish();
      if (may_exit && IsMultiple(iteration(), loop_.exit_interval)) {
        return ExitEarly(absl::StrFormat("--exit-interval %d", loop_.exit_interval));
      }
      if (signals.time_is_up) {
        return ExitEarly(
            absl::StrFormat("--exit-duration-in-mins %g", loop_.exit_after_seconds / 60));
      }
      if (signals.stop) return SaveAndStop();
      if (stepped_ && (signals.save_is_due || IsMultiple(iteration(), save_.interval))) {
        Save(/*must_succeed=*/false);
      }
      if (iteration() > 0) trainer_.Balance();

      loop_.Skips(iteration() + 1) ? trainer_.PassOverStep() : Step();
      stepped_ = true;
      evaluation_due_ = evaluates() && (IsMultiple(iteration(), loop_.eval_interval) ||
                                        iteration() == loop_.train_iters);
      signals = AgreeOnSignals();
    }
  }

 private:
  // Ranks notice these at different moments, and must all act on them after the same step.
  struct Signals {
    bool stop = false;
    bool save_is_due = false;
    bool time_is_up = false;
  };

  int64_t iteration() const { return trainer_.progress().iteration(); }
  bool evaluates() const { return loop_.eval_interval > 0 && loop_.eval_iters > 0; }

  // Returns whether the job goes on from a checkpoint of its own.
  bool Resume() {
    absl::StatusOr<checkpoint::ResumePoint> resume = std::move(loader_).Load(trainer_.engine());
    ThrowIfError(resume.status());
    trainer_.engine().phases().Enter(Phase::kStartUp);
    std::unique_ptr<BatchSource> data = OpenData(assignment_.plan(), *resume, job_, communicator_);
    if (resume->publisher) {
      for (v1::DataFingerprint& source : data->Fingerprints())
        *resume->provenance.data.Add() = std::move(source);
    }
    // Validation has compared the data with any other job's checkpoint.
    if (resume->is_own) {
      for (const std::string& change : plan::DataChanges(resume->provenance.data, resume->manifest))
        trainer_.Log(change);
    }
    trainer_.ContinueFrom(resume->manifest, std::move(data));
    evaluation_due_ = evaluates() && resume->manifest.progress().evaluation_due();
    if (resume->is_in_save) loaded_from_save_ = iteration();
    if (job_.save) {
      saver_.emplace(assignment_, job_, communicator_.checkpoints(), trainer_.engine(),
                     std::move(resume->publisher), std::move(resume->provenance),
                     [this](const v1::Event& event) { sink_.SendEvent(event); });
      stop_.Defer();
    }
    return resume->is_own;
  }

  void Step() {
    try {
      trainer_.Step();
    } catch (const Diverged&) {
      // The save that is under way is the one to go back to.
      if (saver_) saver_->Close();
      throw;
    }
  }

  Signals AgreeOnSignals() {
    if (!saver_ && loop_.exit_after_seconds == 0) return {};
    if (saver_) saver_->ThrowIfFailed();
    const auto passed = [](const Stopwatch& clock, double seconds) -> int64_t {
      return seconds > 0 && clock.Seconds() >= seconds ? 1 : 0;
    };
    std::vector<int64_t> votes = {stop_.asked() ? 1 : 0,
                                  passed(since_save_, save_.interval_seconds),
                                  passed(since_start_, loop_.exit_after_seconds)};
    communicator_.world().AllReduce(votes);
    return {votes[0] > 0, votes[1] > 0, votes[2] > 0};
  }

  bool Evaluate(layout::Split split) {
    return trainer_.Evaluate(split, [this] { return AgreeOnSignals().stop; });
  }

  void Save(bool must_succeed) {
    if (!saver_ || iteration() == loaded_from_save_) return;
    v1::CheckpointManifest manifest = trainer_.State();
    manifest.mutable_progress()->set_evaluation_due(evaluation_due_);
    saver_->Save(std::move(manifest), must_succeed);
    since_save_ = {};
  }

  v1::RankExit SaveAndStop() {
    Save(/*must_succeed=*/false);
    return Stopped();
  }

  v1::RankExit Stopped() {
    return Close(v1::RankExit::CAUSE_DRAINED, stop_.asked() ? "It got SIGTERM." : "");
  }

  v1::RankExit ExitEarly(const std::string& flag) {
    Save(/*must_succeed=*/true);
    return Close(
        v1::RankExit::CAUSE_FINISHED,
        absl::StrFormat("Stopped at step %d of %d for %s.", iteration(), loop_.train_iters, flag));
  }

  v1::RankExit Finish() {
    Save(/*must_succeed=*/true);
    trainer_.Balance();
    if (evaluates() && !Evaluate(layout::kTest)) return Stopped();
    return Close(v1::RankExit::CAUSE_FINISHED, "");
  }

  v1::RankExit Close(v1::RankExit::Cause cause, const std::string& message) {
    if (saver_) saver_->Close();
    trainer_.Close();
    if (cause == v1::RankExit::CAUSE_FINISHED) trainer_.Summarize();
    v1::RankExit exit;
    exit.set_cause(cause);
    exit.set_message(message);
    return exit;
  }

  const Stopwatch since_start_;
  const v1::Assignment& assignment_;
  checkpoint::Loader loader_;
  const JobConfig job_;
  const LoopConfig& loop_;
  const SaveConfig save_;
  distributed::Communicator& communicator_;
  StopRequest& stop_;
  ReportSink& sink_;
  Trainer trainer_;
  std::optional<checkpoint::Saver> saver_;
  Stopwatch since_save_;
  std::optional<int64_t> loaded_from_save_;
  bool stepped_ = false;
  bool evaluation_due_ = false;
};

}  // namespace

v1::RankExit Train(const v1::Assignment& assignment, const JobConfig& job,
                   distributed::Communicator& communicator, StopRequest& stop, ReportSink& sink) {
  // After an exception, background tasks may still use the engine until the process ends.
  static absl::NoDestructor<TrainingLoop> loop(assignment, job, communicator, stop, sink);
  return loop->Run();
}

}  // namespace ballast::trainer
