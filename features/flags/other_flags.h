#pragma once

#include <map>
#include <string>
#include <string_view>

#include "features/job.h"

// Megatron-LM's and MindSpeed's flags that Ballast knows and does not implement.
namespace ballast::features {

struct OtherFlag {
  bool refused = true;      // Otherwise it cannot change a result here, and gets a note.
  std::string_view reason;  // Completes "--flag ...".
  std::string inert_value;  // A refused flag is accepted at this value, if there is one.
};

const std::map<std::string, OtherFlag>& OtherFlags();

// Gives the flag its note or error. Returns false if the table does not have it.
bool AnswerOtherFlag(const std::string& name, const std::string& value, Job& job);

// The same for flags that have a field only so that rules can name them.
void CheckRefusedFields(Job& job);

}  // namespace ballast::features
