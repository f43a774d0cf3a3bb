#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text.h"
#include "features/rules/rules.h"
#include "layout/data_split.h"
#include "plan/data.h"

namespace ballast::features {
namespace {

// The flag that diagnostics about the data as a whole name.
std::string DataFlag(const Job& job) {
  for (const char* flag : kSplitPathFlags) {
    if (job.args().data_path().empty() && job.Given(flag)) return flag;
  }
  return "data-path";
}

void CheckDataFlags(Job& job) {
  const v1::Args& args = job.args();
  job.Excludes("mock-data", "data-path", "both say what to train on");
  for (const char* flag : kSplitPathFlags) {
    job.Excludes("mock-data", flag, "both say where the data is");
    job.Excludes("data-path", flag, "--split takes all three parts from --data-path");
  }
  if (args.mock_data() || !args.data_path().empty()) return;
  if (DataFlag(job) == "data-path") {
    job.Error({"data-path", "mock-data"},
              "The job has no data. Add --data-path FILE, or --mock-data.");
    return;
  }
  job.WarnIfIdle({"split"}, false, "data-path");
  job.WarnIfIdle({"valid-data-path", "test-data-path"}, Evaluates(args), "eval-interval");
  if (args.train_data_path().empty() && !args.skip_train()) {
    job.Error({"train-data-path"}, "The job has no training data. Add --train-data-path FILE.");
  }
}

void ReportDataFacts(bool has_sources, Job& job) {
  const v1::Facts& facts = job.facts();
  const FlagNames flags = {DataFlag(job)};
  if (!facts.data_error().empty()) job.Error(flags, facts.data_error());
  if (!facts.data_unknown().empty()) {
    job.Note(flags, absl::StrCat("The data is not checked, and the workers must have it: ",
                                 facts.data_unknown()));
  } else if (has_sources && facts.data_error().empty() && facts.split_tokens().empty() &&
             facts.split_rows().empty()) {
    job.Note(flags,
             "The data has not been read, so the memory estimate leaves it out. A worker checks it "
             "before the job starts.");
  }
}

void CheckValidationData(const layout::SplitShares& shares, Job& job) {
  const v1::Args& args = job.args();
  const bool divided = DataFlag(job) == "data-path";
  if (!Evaluates(args)) return;
  if (divided ? shares[layout::kValidation] > 0 : !args.valid_data_path().empty()) return;
  const char* flag = args.skip_train() ? "skip-train" : "eval-interval";
  job.Report(
      args.skip_train() ? v1::Diagnostic::ERROR : v1::Diagnostic::WARNING,
      {flag, divided ? "split" : "valid-data-path"},
      absl::StrCat("--", flag, " has nothing to evaluate: ",
                   divided ? "--split gives validation no data. Give it a share, such as 99,1."
                           : "there is no validation data. Add --valid-data-path FILE."));
}

void CheckSplitLength(const DataSource& source, layout::Split split, int64_t tokens, Job& job) {
  const int64_t needed = int64_t{job.args().seq_length()} + 1;
  if (tokens >= needed) return;
  if (source.split) {
    job.Error(
        {source.flag, "seq-length"},
        absl::StrFormat("The %s data %s has %d tokens, and one sample needs %d. Use more data "
                        "or a shorter --seq-length.",
                        layout::kSplitNames[split], Quoted(source.path), tokens, needed));
    return;
  }
  const FlagNames flags = {"data-path", "split", "seq-length"};
  const std::string cause =
      absl::StrFormat("The %s split of %s has %d tokens, and one sample needs %d.",
                      layout::kSplitNames[split], Quoted(source.path), tokens, needed);
  // The default split's thousandth of a small corpus is not something that the user asked for.
  if (split == layout::kTest && !job.Given("split")) {
    job.Warning(flags, absl::StrCat(cause, " It is not evaluated; --split can give it more."));
    return;
  }
  job.Error(flags,
            absl::StrCat(cause, " Use more data, a shorter --seq-length or another --split."));
}

void CheckSplitLengths(const std::vector<DataSource>& sources, const layout::SplitShares& shares,
                       Job& job) {
  const auto& tokens = job.facts().split_tokens();
  if (tokens.size() != 3 * std::ssize(sources)) return;
  for (const layout::Split split : {layout::kTrain, layout::kValidation, layout::kTest}) {
    if (split == layout::kTrain ? job.args().skip_train() : !Evaluates(job.args())) continue;
    for (int i = 0; i < std::ssize(sources); ++i) {
      const DataSource& source = sources[i];
      if (source.split ? source.split == split : split == layout::kTrain || shares[split] > 0) {
        CheckSplitLength(source, split, tokens[3 * i + split], job);
      }
    }
  }
}

void CheckSplitRows(const layout::SplitShares& shares, Job& job) {
  const v1::Args& args = job.args();
  if (job.facts().split_rows().empty() || !Evaluates(args)) return;
  for (const layout::Split split : {layout::kValidation, layout::kTest}) {
    const bool is_wanted =
        DataFlag(job) == "data-path"
            ? shares[split] > 0 && (split == layout::kValidation || job.Given("split"))
            : job.Given(kSplitPathFlags[split]);
    if (!is_wanted || job.facts().split_rows(split) > 0) continue;
    job.Error({DataFlag(job), "split"},
              absl::StrFormat("The %s split has no conversation. Use more data, or give it a "
                              "larger share in --split.",
                              layout::kSplitNames[split]));
  }
}

}  // namespace

void CheckData(Job& job) {
  CheckDataFlags(job);
  const v1::Args& args = job.args();
  job.WarnIfIdle({"eval-iters"}, Evaluates(args) || args.eval_iters() == 0, "eval-interval");
  const auto sources = DataSourcesOf(args);
  if (!sources.ok()) {
    // The message starts with the flag.
    const std::string_view message = sources.status().message();
    job.Error({std::string(message.substr(2, message.find(' ') - 2))}, message);
  }
  ReportDataFacts(sources.ok() && !sources->empty(), job);

  const absl::StatusOr<layout::SplitShares> shares = layout::ParseSplit(args.split());
  if (!shares.ok()) {
    job.Error({"split"}, absl::StrFormat("--split %s cannot be read. %s", Quoted(args.split()),
                                         shares.status().message()));
    return;
  }
  CheckValidationData(*shares, job);
  if (sources.ok()) CheckSplitLengths(*sources, *shares, job);
  CheckSplitRows(*shares, job);
}

}  // namespace ballast::features
