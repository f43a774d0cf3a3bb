#include "tests/fuzz/targets.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/log/absl_check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "cli/client/job_input.h"
#include "cli/commands/commands.h"
#include "cli/parsing/command_line.h"
#include "common/service/address.h"
#include "common/service/credentials.h"
#include "common/text.h"
#include "data/document_order.h"
#include "data/tokens.h"
#include "features/model/layer_pattern.h"
#include "features/resolve.h"
#include "formats/checkpoint/manifest.h"
#include "formats/checkpoint/reader.h"
#include "formats/job/job_spec.h"
#include "formats/job/settings_file.h"
#include "formats/reports/load_trace.h"
#include "formats/reports/load_trace_writer.h"
#include "formats/users/users_file.h"
#include "plan/config/optimizer.h"
#include "tests/support/scratch_folder.h"

namespace ballast::fuzz {
namespace {

void JobFile(std::string_view input) {
  const auto settings = formats::ReadSettingsFile(Scratch().Write("job.yaml", input));
  if (!Accepted(settings.status())) return;
  v1::JobSpec spec;
  formats::ApplySettings(*settings, Scratch().path(), spec);
  CheckJob(spec);
}

// The input has one command-line word on each line.
void CommandLine(std::string_view input) {
  const std::vector<std::string> words = absl::StrSplit(input, '\n');
  // --config would read whatever file it names.
  if (input.find("config") == std::string_view::npos) {
    Accepted(cli::ReadCommandLine(cli::WorkerCommand(), words).status());
  }
  const auto invocation = cli::ReadCommandLine(cli::ValidateCommand(), words);
  if (!Accepted(invocation.status())) return;
  v1::JobSpec spec;
  if (Accepted(cli::ApplyJobFlags(*invocation, spec))) CheckJob(spec);
}

void UsersFile(std::string_view input) {
  const formats::UsersFile file = formats::ParseUsers(input, "users.jsonl");
  std::ranges::for_each(file.faults, CheckMessage);
  for (const v1::User& user : file.users)
    ABSL_CHECK(Printable(user.name()) == user.name() && user.token_sha256().size() == 64);
}

void LayerPattern(std::string_view input) {
  for (const int layers : {1, 4, 61}) {
    const auto pattern = features::ParseLayerPattern(input, layers);
    if (!Accepted(pattern.status())) continue;
    ABSL_CHECK(std::ssize(*pattern) == layers && std::ranges::count(*pattern, true) > 0);
  }
}

void LoadTrace(std::string_view input) {
  const std::string path = Scratch().Write("loads.csv", input);
  if (const auto trace = formats::ReadLoadTrace(path); Accepted(trace.status())) {
    ABSL_CHECK(trace->loads.size() == trace->steps.size() * trace->layers.size() * trace->experts);
    ABSL_CHECK(std::ranges::is_sorted(trace->steps) && std::ranges::is_sorted(trace->layers));
    for (const double load : trace->loads) ABSL_CHECK(std::isfinite(load) && load >= 0);
  }
  Accepted(formats::LoadTraceWriter::Open(path, 2, 1).status());
}

void ReadAll(const absl::StatusOr<std::unique_ptr<data::Tokens>>& tokens) {
  if (!Accepted(tokens.status())) return;
  int64_t end = 0;
  for (const layout::Range& range : (*tokens)->Split(*layout::ParseSplit("8,1,1"))) {
    ABSL_CHECK(range.begin == end && range.end >= end);
    std::vector<int64_t> ids(range.size());
    (*tokens)->Read(range.begin, ids);
    end = range.end;
  }
}

// An index that has not been checked whole may be refused where it is read, but never misread.
void ReadShuffled(const absl::StatusOr<std::unique_ptr<data::Tokens>>& tokens) {
  if (!Accepted(tokens.status())) return;
  const layout::Range split = (*tokens)->Split(*layout::ParseSplit("8,1,1")).front();
  const auto runs = data::ShuffledRuns(**tokens, split, {}, split);
  if (!runs) return;
  int64_t count = 0;
  for (const layout::Range run : *runs) {
    std::vector<int64_t> ids(run.size());
    (*tokens)->Read(run.begin, ids);
    count += run.size();
  }
  ABSL_CHECK(count == split.size());
}

void TextData(std::string_view input) {
  v1::TokenizerPatch tokenizer;
  tokenizer.set_vocab_size(257);
  for (const char* name : {"text.txt", "text.jsonl"}) {
    const std::string path = Scratch().Write(name, input);
    for (const char* type : {"ByteTokenizer", "NullTokenizer"}) {
      tokenizer.set_type(type);
      ReadAll(data::OpenTextTokens(path, tokenizer));
    }
  }
}

void IndexedData(std::string_view input) {
  const auto [index, data] = TwoFiles(input);
  Scratch().Write("data.idx", index);
  Scratch().Write("data.bin", data);
  ReadAll(data::OpenIndexedTokens((Scratch().path() / "data").string()));
  ReadShuffled(
      data::OpenIndexedTokens((Scratch().path() / "data").string(), /*checks_whole_index=*/false));
}

uint32_t Checksum(std::string_view bytes) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
}

// The input is a manifest, and a header for 128 bytes of zeros. The checksums are made right, since
// a fuzzer would never get past them.
void Checkpoint(std::string_view input) {
  const auto [manifest, json] = TwoFiles(input);
  const uint64_t length = json.size();
  const std::string header =
      absl::StrCat(std::string_view(reinterpret_cast<const char*>(&length), sizeof length), json);
  const std::string file = header + std::string(128, '\0');
  Scratch().Write("a.safetensors", file);
  const std::string blank = absl::StrReplaceAll(
      manifest, {{"$BYTES", absl::StrCat(file.size())}, {"$CRC", absl::StrCat(Checksum(header))}});
  const std::string seal = absl::StrFormat(R"(32c": "%08x")", Checksum(blank));
  Scratch().Write(checkpoint::kManifestName,
                  absl::StrReplaceAll(blank, {{R"(32c": "00000000")", seal}}));

  if (v1::CheckpointIndex index; index.ParseFromString(json))
    checkpoint::TensorIndex(index).RanksWith("w", 5);

  absl::StatusOr<checkpoint::Reader> reader = checkpoint::Reader::Open(Scratch().path());
  if (!Accepted(reader.status())) return;
  Accepted(reader->Verify());
  std::vector<float> values(8);
  Accepted(reader->Read(checkpoint::kMasters, "w", 0, values));
  for (const StateArray& array : kStateArrays) {
    Accepted(reader->Holds(array.name).status());
    Accepted(reader->Read(array.name, "w", 0, values));
  }
}

// What a request's Host and Authorization headers go through.
void Headers(std::string_view input) {
  if (const auto address = ParseAddress("http", input); Accepted(address.status())) {
    const auto again = ParseAddress("http", address->ToString());
    ABSL_CHECK(again.ok() && again->host == address->host && again->port == address->port);
    ABSL_CHECK(!IsLoopback(address->host) || !IsWildcard(address->host));
  }
  ABSL_CHECK(!HasToken(input, absl::StrCat(input, "-longer")));
  ABSL_CHECK(IsUtf8(Quoted(input)));
}

}  // namespace

const ScratchFolder& Scratch() {
  static const ScratchFolder folder;
  return folder;
}

std::pair<std::string_view, std::string_view> TwoFiles(std::string_view input) {
  return absl::StrSplit(input, absl::MaxSplits("\n==\n", 1));
}

void CheckMessage(std::string_view message) {
  ABSL_CHECK(!message.empty() && Printable(message) == message) << Printable(message);
}

bool Accepted(const absl::Status& status) {
  if (!status.ok()) CheckMessage(status.message());
  return status.ok();
}

void CheckJob(const v1::JobSpec& spec) {
  const features::Resolution resolution = features::Resolve(spec);
  for (const v1::Diagnostic& diagnostic : resolution.diagnostics)
    CheckMessage(diagnostic.message());
  ABSL_CHECK(resolution.valid == resolution.Errors().empty());
  ABSL_CHECK(resolution.plan.parameters() >= 0 && resolution.plan.memory().peak_bytes() >= 0);
}

const std::map<std::string, Target>& Targets() {
  static const std::map<std::string, Target> targets = {{"checkpoint", Checkpoint},
                                                        {"command_line", CommandLine},
                                                        {"headers", Headers},
                                                        {"indexed_data", IndexedData},
                                                        {"job_file", JobFile},
                                                        {"layer_pattern", LayerPattern},
                                                        {"load_trace", LoadTrace},
                                                        {"text_data", TextData},
                                                        {"launch_script", LaunchScript},
                                                        {"megatron_checkpoint", MegatronCheckpoint},
                                                        {"model_folder", ModelFolder},
                                                        {"chat_template", ChatTemplate},
                                                        {"conversations", Conversations},
                                                        {"peft_folder", PeftFolder},
                                                        {"tokenizer", TokenizerFiles},
                                                        {"users_file", UsersFile}};
  return targets;
}

}  // namespace ballast::fuzz
