#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "google/protobuf/message.h"

// Results go to standard output; progress, logs and errors to standard error. Each line is flushed.
namespace ballast::cli {

void PrintLine(std::string_view line);
void PrintErrorLine(std::string_view line);

// Prints a part of a line at once.
void PrintText(std::string_view text);

// Whether standard output is a terminal that takes colours, and NO_COLOR is not set.
bool OutputHasColours();

// Makes any text safe for a terminal, and keeps its line ends.
std::string PrintableLines(std::string_view text);

// Prints the message as one line of JSON, with the proto's field names and with its zero values.
void PrintJson(const google::protobuf::Message& message);

// Prints aligned columns. Control characters are escaped, so the cells may hold users' text.
void PrintTable(const std::vector<std::vector<std::string>>& rows);

// Whether a write to standard output has failed, as it does once a pipe's reader is gone.
bool OutputIsBroken();

}  // namespace ballast::cli
