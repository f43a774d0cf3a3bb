#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "google/protobuf/message.h"

// Results go to standard output; progress, logs and errors to standard error. Each line is flushed.
namespace ballast::cli {

void PrintLine(std::string_view line);
void PrintErrorLine(std::string_view line);

// One line, with proto field names and zero values.
void PrintJson(const google::protobuf::Message& message);

// Aligns the columns. The cells may hold users' text.
void PrintTable(const std::vector<std::vector<std::string>>& rows);

// Whether a write to standard output has failed, as it does once a pipe's reader is gone.
bool OutputIsBroken();

}  // namespace ballast::cli
