#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "ballast/v1/flag.pb.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"

// Reads, writes and checks the proto fields that carry a `(flag)` option. Job flags, daemon
// settings and command options all go through here.
namespace ballast {

// One flag as a person wrote it, on a command line or in a file.
struct Setting {
  std::string name;                // As `NormalizeFlagName` returns it.
  std::vector<std::string> words;  // A bare switch has none.
  std::string origin;              // For messages, such as "job.yaml:3". It may be empty.
};

// "--num_layers" and "num-layers" both give "num-layers".
std::string NormalizeFlagName(std::string_view text);

// A view of one flag's declaration. Each `message` must be of the type that declares the flag.
class Flag {
 public:
  explicit Flag(const google::protobuf::FieldDescriptor* field) : field_(field) {}

  std::string name() const { return NormalizeFlagName(field_->name()); }
  const v1::FlagOptions& options() const;
  bool is_switch() const;
  bool is_list() const { return field_->is_repeated(); }

  // What the flag takes, such as "INT" or "block|uniform"; empty for a switch.
  std::string ValueHint() const;
  // The default as the help shows it, or an empty string if there is none.
  std::string DefaultText() const;

  bool IsPresent(const google::protobuf::Message& message) const;
  // The value as it could be typed.
  std::string Text(const google::protobuf::Message& message) const;
  // The values of a flag for which `is_list` holds.
  std::vector<std::string> Words(const google::protobuf::Message& message) const;

  // Parses words into the field; `True`, `yes`, `1e3` and `1_000` all read as meant.
  // It leaves the field alone on failure, and does not look at ranges.
  absl::Status Set(const std::vector<std::string>& words, google::protobuf::Message& message) const;
  // Gives the flag the value that it has in `from`, or none if it has none there.
  void Copy(const google::protobuf::Message& from, google::protobuf::Message& to) const;
  void Clear(google::protobuf::Message& message) const;
  // Makes the default present, if there is one and the field is absent.
  void FillDefault(google::protobuf::Message& message) const;

  // Whether a present value is within the declared range or choices.
  absl::Status Check(const google::protobuf::Message& message) const;

 private:
  absl::Status SetWord(const std::string& word, google::protobuf::Message& message) const;
  absl::Status CheckNumber(double value, const std::string& text) const;
  absl::Status CheckText(const std::string& value) const;

  const google::protobuf::FieldDescriptor* field_;
};

// The flags of a message type, in order of declaration.
std::vector<Flag> FlagsOf(const google::protobuf::Descriptor* type);

// The words of `name` may be joined by dashes or by underscores.
std::optional<Flag> FindFlag(const google::protobuf::Descriptor* type, std::string_view name);

// Reads true, yes, on and 1, and their opposites, in any case.
std::optional<bool> ParseSwitch(std::string_view word);

}  // namespace ballast
