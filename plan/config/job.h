#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "layout/range.h"
#include "layout/rank_grid.h"
#include "plan/config/batch_schedule.h"
#include "plan/config/engine.h"
#include "plan/config/lr_schedule.h"

// An interval counts steps unless its name says otherwise, and an interval of 0 means never.
namespace ballast {

// How long a job runs, and when it logs and evaluates.
struct LoopConfig {
  int64_t train_iters = 0;
  double epochs = 0;  // If it is above 0, no conversation past so many epochs is read.
  int64_t log_interval = 0;
  bool log_throughput = false;
  int64_t eval_interval = 0;
  int64_t eval_iters = 0;
  bool skip_train = false;  // The job only evaluates.
  // These steps pass over their samples, and change nothing else.
  std::vector<layout::Range> skipped_steps;
  int64_t exit_interval = 0;
  double exit_after_seconds = 0;

  bool Skips(int64_t iteration) const {
    return std::ranges::any_of(
        skipped_steps, [iteration](layout::Range steps) { return steps.Contains(iteration); });
  }
};

struct SaveConfig {
  std::string folder;
  int64_t interval = 0;
  double interval_seconds = 0;
  bool async = false;           // Training goes on while a copy of the state is written.
  int keep = 0;                 // How many of the newest checkpoints are kept. 0 keeps all.
  bool drop_optimizer = false;  // Only a checkpoint that a restart needs has optimizer state.
  bool continue_on_failure = false;
  int keep_best = 0;  // How many with the lowest validation loss are kept beside the newest.
};

// The checkpoint that a job starts from. Once the job has saved its own, it restarts from that.
struct LoadConfig {
  std::string folder;  // Empty if the job loads nothing.
  bool finetune = false;
  bool fresh_optimizer = false;  // The optimizer state is not loaded.
  bool fresh_schedule = false;   // The learning-rate schedule begins again.
  bool must_exist = false;       // The job fails if there is nothing to load.
  int64_t step = 0;              // The checkpoint's step, or 0 for the latest.
  // --lora-load and --ref-model. Like `finetune`, they apply only to a run's first load.
  std::string adapter;
  std::string reference;
  // If it is above 0, a dense model is upcycled, and each copy of an MLP is so many experts.
  int upcycling_granularity = 0;
};

// When experts migrate between ranks to even out the loads. A rank's load is its experts' tokens.
struct PlacementConfig {
  int interval = 0;
  // A layer's experts move only if the rank loads' coefficient of variation falls by this much.
  double min_variation_drop = 0;
};

// Which profiler traces are recorded.
struct ProfileConfig {
  std::string folder;
  int64_t first_step = 0;  // The first and last step are included. Steps count from 1.
  int64_t last_step = 0;
  std::vector<int> ranks;  // Empty means all.
};

// An empty path means that no such file is written.
struct ReportConfig {
  int64_t expert_load_interval = 0;  // The interval of MindSpeed's expert-load lines in the log.
  std::string load_trace_path;       // The CSV file of the experts' loads.
  std::string tensorboard_folder;
  int64_t tensorboard_interval = 0;
  std::optional<ProfileConfig> profile;
};

// A whole plan, apart from its data.
struct JobConfig {
  layout::RankGrid grid;  // As rank 0 sees it.
  EngineConfig engine;
  int64_t parameters = 0;  // The parameter count of the whole model.
  int64_t vocab_size = 0;  // Without the padding rows.
  int64_t micro_batch_size = 0;
  int64_t global_batch_size = 0;  // The largest of any step, and that of evaluations.
  BatchSchedule batch_schedule;
  LrSchedule lr_schedule;
  LoopConfig loop;
  std::optional<SaveConfig> save;
  LoadConfig load;
  double storage_retry_seconds = 0;
  PlacementConfig placement;
  ReportConfig reports;
};

}  // namespace ballast
