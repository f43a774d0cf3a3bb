#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "ballast/v1/job.pb.h"
#include "tests/support/scratch_folder.h"

namespace ballast::fuzz {

// Gives any bytes to a parser, and aborts if the answer breaks a promise of the parser's.
using Target = void (*)(std::string_view input);

// The key is the target's name, which is also the name of its folder in seeds/.
const std::map<std::string, Target>& Targets();

// The targets that have files of their own.
void ChatTemplate(std::string_view input);
void Conversations(std::string_view input);
void LaunchScript(std::string_view input);
void MegatronCheckpoint(std::string_view input);
void ModelFolder(std::string_view input);
void PeftFolder(std::string_view input);
void TokenizerFiles(std::string_view input);

// The folder in which the targets write their inputs.
const ScratchFolder& Scratch();
// An input that stands for two files has a line "==" between them.
std::pair<std::string_view, std::string_view> TwoFiles(std::string_view input);
// Aborts unless the message is one line that is safe to print on a terminal.
void CheckMessage(std::string_view message);
// Whether the input was accepted. If it was not, the error's message is checked.
bool Accepted(const absl::Status& status);
void CheckJob(const v1::JobSpec& spec);

}  // namespace ballast::fuzz
