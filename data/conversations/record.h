#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "data/conversations/record_keys.h"
#include "formats/chat/conversation.h"

namespace ballast::data {

// One record's conversation, or for a pair its chosen and its rejected one. It has none if the
// record is ShareGPT's and its turns are out of order, which upstream skips too.
using Record = std::vector<chat::Conversation>;

// Tells the kind of record by its keys: `messages`, ShareGPT, Alpaca, or prompt and completion, and
// any of those with `chosen` and `rejected`. An error says what is wrong with it, but not where.
absl::StatusOr<Record> ParseRecord(std::string_view json, const RecordKeys& keys);

}  // namespace ballast::data
