#include "worker/trainer/loop/training_loop.h"

#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_format.h"
#include "common/system/stopwatch.h"
#include "plan/read.h"
#include "worker/trainer/checkpoint/loader.h"
#include "worker/trainer/checkpoint/saver.h"
#include "worker/trainer/loop/trainer.h"

namespace ballast::trainer {
namespace {

bool IsMultiple(int64_t iteration, int64_t interval) {
  return interval > 0 && iteration % interval == 0;
}

// After each step come its evaluation, its checkpoint and then its placement. A job that resumes
// picks up within that order, so a checkpoint need not know whether more steps will follow.
class TrainingLoop {
 public:
  TrainingLoop(const v1::Assignment& assignment, distributed::Communicator& communicator,
               StopRequest& stop, WorkerLink& link)
      : assignment_(assignment),
        args_(assignment.plan().args()),
        saving_(PatchOrEmpty(assignment.plan(), v1::Patch::kCheckpointWriter).checkpoint_writer()),
        exit_(PatchOrEmpty(assignment.plan(), v1::Patch::kEarlyExit).early_exit()),
        communicator_(communicator),
        stop_(stop),
        link_(link),
        steps_(assignment.plan(), communicator, link) {}

  v1::RankExit Run() {
    // An attempt may have died between its save at an exit-interval and its end.
    bool may_exit = Begin();
    if (HasPatch(assignment_.plan(), v1::Patch::kEvaluationOnly)) {
      return Evaluate(layout::kValidation) && Evaluate(layout::kTest)
                 ? Close(v1::RankExit::CAUSE_FINISHED, "")
                 : Drained();
    }
    for (Signals signals;; may_exit = true) {
      if (evaluation_due_ && !Evaluate(layout::kValidation)) return Drain();
      evaluation_due_ = false;
      if (iteration() >= args_.train_iters()) return Finish();
      if (may_exit && IsMultiple(iteration(), exit_.interval_steps())) {
        return ExitEarly(absl::StrFormat("--exit-interval %d", exit_.interval_steps()));
      }
      if (signals.time_is_up) {
        return ExitEarly(absl::StrFormat("--exit-duration-in-mins %g", exit_.after_seconds() / 60));
      }
      if (signals.stop) return Drain();
      if (stepped_ && (signals.save_is_due || IsMultiple(iteration(), saving_.interval_steps()))) {
        Save(/*must_succeed=*/false);
      }
      if (iteration() > 0) steps_.Balance();

      steps_.Step();
      stepped_ = true;
      evaluation_due_ = evaluates() && (IsMultiple(iteration(), args_.eval_interval()) ||
                                        iteration() == args_.train_iters());
      signals = AgreeOnSignals();
    }
  }

 private:
  // What ranks learn at different moments, and must act on at the same step.
  struct Signals {
    bool stop = false;
    bool save_is_due = false;
    bool time_is_up = false;
  };

  int64_t iteration() const { return steps_.progress().iteration(); }
  bool evaluates() const { return args_.has_eval_interval() && args_.eval_iters() > 0; }

  // Returns whether the job goes on from a checkpoint of its own.
  bool Begin() {
    absl::StatusOr<checkpoint::Beginning> beginning =
        checkpoint::Begin(assignment_, communicator_.world(), steps_.engine(),
                          [this](std::string_view line) { steps_.Log(line); });
    if (!beginning.ok()) throw std::runtime_error(std::string(beginning.status().message()));
    steps_.ContinueFrom(beginning->manifest);
    evaluation_due_ = evaluates() && beginning->manifest.progress().evaluation_due();
    if (beginning->is_in_save) loaded_from_save_ = iteration();
    if (!saving_.folder().empty()) {
      saver_.emplace(assignment_, communicator_.checkpoints(), steps_.engine(),
                     std::move(beginning->publisher),
                     [this](const v1::Event& event) { link_.SendEvent(event); });
      stop_.Defer();
    }
    return beginning->is_own;
  }

  Signals AgreeOnSignals() {
    if (!saver_ && exit_.after_seconds() == 0) return {};
    if (saver_) saver_->ThrowIfFailed();
    const auto passed = [](const Stopwatch& clock, double seconds) -> int64_t {
      return seconds > 0 && clock.Seconds() >= seconds ? 1 : 0;
    };
    std::vector<int64_t> votes = {stop_.asked() ? 1 : 0,
                                  passed(since_save_, saving_.interval_seconds()),
                                  passed(since_start_, exit_.after_seconds())};
    communicator_.world().AllReduce(votes);
    return {votes[0] > 0, votes[1] > 0, votes[2] > 0};
  }

  bool Evaluate(layout::Split split) {
    return steps_.Evaluate(split, [this] { return AgreeOnSignals().stop; });
  }

  void Save(bool must_succeed) {
    if (!saver_ || iteration() == loaded_from_save_) return;
    v1::CheckpointManifest manifest = steps_.State();
    manifest.mutable_progress()->set_evaluation_due(evaluation_due_);
    saver_->Save(std::move(manifest), must_succeed);
    since_save_ = {};
  }

  v1::RankExit Drain() {
    Save(/*must_succeed=*/false);
    return Drained();
  }

  v1::RankExit Drained() {
    return Close(v1::RankExit::CAUSE_DRAINED, stop_.asked() ? "It got SIGTERM." : "");
  }

  v1::RankExit ExitEarly(const std::string& flag) {
    Save(/*must_succeed=*/true);
    return Close(v1::RankExit::CAUSE_FINISHED,
                 absl::StrFormat("Stopped at step %d of %d for %s.", iteration(),
                                 args_.train_iters(), flag));
  }

  v1::RankExit Finish() {
    Save(/*must_succeed=*/true);
    steps_.Balance();
    if (evaluates() && !Evaluate(layout::kTest)) return Drained();
    return Close(v1::RankExit::CAUSE_FINISHED, "");
  }

  v1::RankExit Close(v1::RankExit::Cause cause, const std::string& message) {
    if (saver_) saver_->Close();
    steps_.Close();
    if (cause == v1::RankExit::CAUSE_FINISHED) steps_.Summarize();
    v1::RankExit exit;
    exit.set_cause(cause);
    exit.set_message(message);
    return exit;
  }

  const Stopwatch since_start_;
  const v1::Assignment& assignment_;
  const v1::Args& args_;
  const v1::CheckpointWriterPatch& saving_;
  const v1::EarlyExitPatch& exit_;
  distributed::Communicator& communicator_;
  StopRequest& stop_;
  WorkerLink& link_;
  Trainer steps_;
  std::optional<checkpoint::Saver> saver_;
  Stopwatch since_save_;
  std::optional<int64_t> loaded_from_save_;
  bool stepped_ = false;
  bool evaluation_due_ = false;
};

}  // namespace

v1::RankExit Train(const v1::Assignment& assignment, distributed::Communicator& communicator,
                   StopRequest& stop, WorkerLink& link) {
  // After an exception, background tasks may still use the engine until the process ends.
  static absl::NoDestructor<TrainingLoop> loop(assignment, communicator, stop, link);
  return loop->Run();
}

}  // namespace ballast::trainer
