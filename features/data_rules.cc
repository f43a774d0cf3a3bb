#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "features/rules.h"
#include "layout/data_split.h"

namespace ballast::features {
namespace {

void CheckSource(Job& job) {
  const v1::Args& args = job.args();
  job.Excludes("mock-data", "data-path", "both say what to train on");
  if (!args.mock_data() && args.data_path().empty()) {
    job.Error({"data-path", "mock-data"},
              "The job has no data. Add --data-path FILE, or --mock-data.");
  }
  if (args.data_path().size() > 1) {
    job.Error({"data-path"},
              absl::StrFormat("--data-path has %d words, and blends are not supported. Give one "
                              "path, in quotes if it holds a space.",
                              args.data_path().size()));
  }
}

void CheckLength(layout::Split split, int64_t tokens, Job& job) {
  const v1::Args& args = job.args();
  const int64_t needed = int64_t{args.seq_length()} + 1;
  if (tokens >= needed) return;
  const FlagNames flags = {"data-path", "split", "seq-length"};
  const std::string cause =
      absl::StrFormat("The %s split of %s has %d tokens, and one sample needs %d.",
                      layout::kSplitNames[split], Quoted(args.data_path(0)), tokens, needed);
  // The default split's thousandth of a small corpus is not something that the user asked for.
  if (split == layout::kTest && !job.Given("split")) {
    job.Warning(flags, absl::StrCat(cause, " It is not evaluated; --split can give it more."));
    return;
  }
  job.Error(flags,
            absl::StrCat(cause, " Use more data, a shorter --seq-length or another --split."));
}

}  // namespace

void CheckData(Job& job) {
  CheckSource(job);
  const v1::Facts& facts = job.facts();
  const v1::Args& args = job.args();
  job.WarnIfIdle({"eval-iters"}, args.has_eval_interval() || args.eval_iters() == 0,
                 "eval-interval");
  if (!facts.data_error().empty()) job.Error({"data-path"}, facts.data_error());
  if (!facts.data_unknown().empty()) {
    job.Note({"data-path"}, absl::StrCat("The data is not checked, and the workers must have it: ",
                                         facts.data_unknown()));
  } else if (args.data_path().size() == 1 && facts.data_error().empty() &&
             facts.split_tokens().empty()) {
    job.Note({"data-path"},
             "The data has not been read, so the memory estimate leaves it out. A worker checks it "
             "before the job starts.");
  }

  const absl::StatusOr<layout::SplitShares> shares = layout::ParseSplit(args.split());
  if (!shares.ok()) {
    job.Error({"split"}, absl::StrFormat("--split %s cannot be read. %s", Quoted(args.split()),
                                         shares.status().message()));
    return;
  }
  const bool evaluates = args.has_eval_interval() && args.eval_iters() > 0;
  if (evaluates && (*shares)[layout::kValidation] == 0) {
    job.Warning({"eval-interval", "split"},
                "--eval-interval has nothing to evaluate: --split gives validation no data. Give "
                "it a share, such as 99,1.");
  }
  if (facts.split_tokens().size() != 3 || args.data_path().empty()) return;
  for (const layout::Split split : {layout::kTrain, layout::kValidation, layout::kTest}) {
    if (split == layout::kTrain || (evaluates && (*shares)[split] > 0)) {
      CheckLength(split, facts.split_tokens(split), job);
    }
  }
}

}  // namespace ballast::features
