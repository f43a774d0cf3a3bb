#include "absl/log/absl_check.h"
#include "absl/strings/match.h"
#include "formats/job/job_spec.h"
#include "formats/script/launch_script.h"
#include "tests/fuzz/targets.h"

namespace ballast::fuzz {

void LaunchScript(std::string_view input) {
  // `source` would read whatever file it names.
  const auto job = formats::ReadLaunchScript(
      "train.sh", input,
      {.arguments = {"one", "2"}, .folder = Scratch().path(), .reads_other_files = false});
  if (!Accepted(job.status())) return;
  for (const v1::Diagnostic& diagnostic : job->diagnostics) CheckMessage(diagnostic.message());
  // The marks that stand for unknown text stay inside the reader.
  for (const Setting& setting : job->settings) {
    ABSL_CHECK(!absl::StrContains(setting.name, '\0'));
    for (const std::string& word : setting.words) ABSL_CHECK(!absl::StrContains(word, '\0'));
  }
  v1::JobSpec spec;
  formats::ApplySettings(job->settings, job->folder, spec);
  CheckJob(spec);
}

}  // namespace ballast::fuzz
