#include "cli/parsing/help.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "ballast/v1/job.pb.h"
#include "cli/parsing/command_line.h"

namespace ballast::cli {
namespace {

constexpr size_t kWidth = 100;
constexpr size_t kTextColumn = 40;

std::string FlagHelp(const Flag& flag) {
  std::string text = flag.options().help();
  if (flag.options().required()) absl::StrAppend(&text, " Required.");
  if (const std::string value = flag.DefaultText(); !value.empty()) {
    absl::StrAppend(&text, " Default: ", value, ".");
  }
  std::string help;
  std::string line =
      absl::StrCat("  --", flag.name(), flag.is_switch() ? "" : " ", flag.ValueHint());
  bool full = line.size() >= kTextColumn;
  for (const std::string_view word : absl::StrSplit(text, ' ')) {
    if (full || line.size() + 1 + word.size() > kWidth) {
      absl::StrAppend(&help, std::exchange(line, ""), "\n");
      full = false;
    }
    line.resize(std::max(line.size(), kTextColumn), ' ');
    absl::StrAppend(&line, " ", word);
  }
  return absl::StrCat(help, line, "\n");
}

std::string OperandHelp(const Command& command) {
  if (command.operand == Operand::kJob) return " [JOB] [flags]";
  if (!command.path.name.empty()) return absl::StrCat(" ", command.path.name);
  if (command.operand == Operand::kJobIds) return " ID...";
  if (command.operand == Operand::kJobIdAndFlags) return " ID [flags]";
  return command.operand == Operand::kJobId ? " ID" : "";
}

}  // namespace

std::string ProgramHelp(std::span<const Command> commands) {
  std::string help =
      "Ballast trains dense and Mixture-of-Experts language models.\n\n"
      "Usage: ballast COMMAND [options]\n"
      "Example: ballast run --load SmolLM2-135M --data-path notes.txt --seq-length 512 \\\n"
      "           --micro-batch-size 2 --train-iters 100 --lr 1e-4 --save tuned\n\n";
  for (const Command& command : commands) {
    absl::StrAppendFormat(&help, "  %-24s %s\n", absl::StrCat(command.name, OperandHelp(command)),
                          command.summary);
  }
  return help + "\n`ballast COMMAND --help` lists a command's options.\n";
}

std::string CommandHelp(const Command& command) {
  std::string help =
      absl::StrFormat("Usage: ballast %s%s [options]\nExample: ballast %s%s%s\n\n%s\n",
                      command.name, OperandHelp(command), command.name,
                      command.example.empty() ? "" : " ", command.example, command.summary);
  std::vector<const google::protobuf::Descriptor*> types = OptionTypes(command);
  if (OperandHelp(command).starts_with(" ID"))
    help += "ID is a job's id, the start of one, or its name.\n";
  if (!command.path.name.empty()) {
    absl::StrAppend(&help, command.path.name, " is ", command.path.meaning, ".\n");
  }
  if (command.operand == Operand::kJobIdAndFlags) {
    help += "The flags are those of `ballast run`, and win over the job's own.\n";
  }
  if (command.operand == Operand::kJob) {
    help +=
        "JOB is a YAML or JSON file, or a launch script, which is read and never executed.\n"
        "It may also be a Hugging Face config.json, or its folder, for the architecture alone.\n"
        "Flags win over the file. Words after `--` are the script's arguments.\n";
    types.insert(types.end(), {v1::JobSpec::descriptor(), v1::Args::descriptor()});
    help += "\nCommon flags:\n";
    for (const google::protobuf::Descriptor* type : types) {
      for (const Flag& flag : FlagsOf(type)) help += flag.options().common() ? FlagHelp(flag) : "";
    }
  }
  for (const google::protobuf::Descriptor* type : types) {
    for (const Flag& flag : FlagsOf(type)) {
      if (flag.options().has_section())
        absl::StrAppend(&help, "\n", flag.options().section(), ":\n");
      help += FlagHelp(flag);
    }
  }
  return help;
}

}  // namespace ballast::cli
