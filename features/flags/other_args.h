#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "features/flags/other_flags.h"
#include "features/job/job.h"

namespace ballast::features {

// Those of one job's flags that are in the table of `other_flags.h`. Each ends up in exactly one
// diagnostic, so that none is silently ignored.
class OtherArgs {
 public:
  explicit OtherArgs(Job& job) : job_(job) {}

  Job& job() const { return job_; }
  v1::Args& args() const { return job_.mutable_args(); }

  // Returns false if the table does not have the flag.
  bool Add(const std::string& name, const std::string& value);

  // Whether the flag is given, and neither switched off nor at its inert value.
  bool Has(const std::string& name) const;
  // Returns an empty string unless `Has` holds.
  std::string Value(const std::string& name) const;
  // Returns "--name value", for a message.
  std::string Shown(const std::string& name) const;

  // These check the value. A faulty one gets its error, and then counts as absent.
  bool Switch(const std::string& name);
  std::optional<int64_t> Count(const std::string& name);
  std::string Choice(const std::string& name, std::initializer_list<std::string_view> choices);

  // Gives the declared flag `target` the value that `name` means, unless it has another one.
  void ApplyAlias(const std::string& name, const std::string& target, const std::string& value);
  // Gives `target` the value of `name` itself, if `name` is given.
  void Rename(const std::string& name, const std::string& target);
  // Drops what `name` has been read as so far from its diagnostic.
  void ForgetMeaning(const std::string& name) { args_.at(name).meaning.clear(); }
  // Applies every alias that the table marks kRename.
  void RenameAll();

  // Reports an error whose message is "--name value" followed by `rest`. It also names `also`.
  void Refuse(const std::string& name, const FlagNames& also, std::string_view rest);
  // Replaces the advice of the flag's group with what holds for this job.
  void Advise(const std::string& name, std::string advice);

  // Reports one diagnostic for each group, one for all aliases, and one for all flags with no
  // effect.
  void Report();

 private:
  struct Arg {
    const OtherFlag* flag = nullptr;
    std::string value;
    bool is_on = false;
    bool is_refused = false;
    std::string meaning;  // The declared flags that it stands for, if it is an alias.
  };

  std::string Listed(const FlagNames& names) const;
  void ReportGroup(const FlagGroup& group, const FlagNames& names);
  void ReportAliases();

  Job& job_;
  std::map<std::string, Arg> args_;
  std::map<const FlagGroup*, std::string> advice_;
};

}  // namespace ballast::features
