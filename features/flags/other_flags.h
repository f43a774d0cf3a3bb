#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

// The table of Megatron-LM's and MindSpeed's flags, and values of flags, that job.proto does not
// implement.
namespace ballast::features {

// How Ballast responds to a flag of the table.
enum class Answer {
  kRename,  // It is an alias of declared flags.
  kDerive,  // What it means depends on other flags; see aliases.h.
  kNote,    // It cannot change a result, for the reason in `subject`.
  kWarn,    // Ballast lacks `subject`, and runs the same mathematics as `advice` says.
  kRefuse,  // Ballast lacks `subject`. `advice` is the fix, if there is more to it than removal.
};

// Flags that share one answer, and so one diagnostic. Entries are separated by white space:
//   name         at any value
//   name=value   at any value but that one, at which it does nothing
//   name:value   at that value alone; this may be a declared flag
// Under kRename, ">flag" follows, or ">flag=value,flag=value" for a switch.
struct FlagGroup {
  Answer answer = Answer::kRefuse;
  std::string_view subject;
  std::string_view advice;
  std::string_view flags;
  std::string_view settings;  // These do nothing unless one of `flags` is on.
};

// One entry of the table.
struct OtherFlag {
  const FlagGroup* group = nullptr;
  bool is_setting = false;
  std::string inert_value;  // At this value the flag does nothing. It is empty if there is none.
  std::string targets;      // The part of the entry that follows ">".
};

// The table's groups, in the order in which their diagnostics are reported.
std::span<const FlagGroup> FlagGroups();

// The table's entries, keyed by "name" or "name:value".
const std::map<std::string, OtherFlag>& OtherFlags();

// The entry for that value, or else for the name. Null if there is neither.
const OtherFlag* FindOtherFlag(const std::string& name, const std::string& value);

}  // namespace ballast::features
