#include "formats/arrow/row_json.h"

#include <string>
#include <string_view>

#include "arrow/extension_type.h"
#include "arrow/scalar.h"

namespace ballast::formats {

namespace {

// Bytes that are not UTF-8 pass, and the JSON's reader names their row.
void AppendQuoted(std::string_view text, std::string& json) {
  json += '"';
  for (const char byte : text) {
    if (byte == '"' || byte == '\\') json += '\\';
    if (static_cast<unsigned char>(byte) >= ' ') {
      json += byte;
    } else {
      json += {'\\', 'u', '0', '0', "01"[byte >> 4], "0123456789abcdef"[byte & 15]};
    }
  }
  json += '"';
}

template <typename Typed>
const Typed& As(const arrow::Array& array) {
  return static_cast<const Typed&>(array);
}

void AppendStruct(const arrow::StructArray& array, int64_t index, std::string& json) {
  json += '{';
  for (int i = 0; i < array.num_fields(); ++i) {
    const std::string& name = array.type()->field(i)->name();
    if (array.field(i)->IsNull(index) && name != "content") continue;
    if (json.back() != '{') json += ',';
    AppendQuoted(name, json);
    AppendJson(*array.field(i), index, json += ':');
  }
  json += '}';
}

template <typename List>
void AppendList(const List& array, int64_t index, std::string& json) {
  json += '[';
  for (int64_t i = 0; i < array.value_length(index); ++i) {
    if (i > 0) json += ',';
    AppendJson(*array.values(), array.value_offset(index) + i, json);
  }
  json += ']';
}

void AppendNumber(const arrow::Array& array, int64_t index, std::string& json) {
  const auto scalar = array.GetScalar(index);
  const std::string text = scalar.ok() ? (*scalar)->ToString() : "nan";
  if (text.find('n') != std::string::npos) {  // It is "nan" or "inf".
    json += "null";
    return;
  }
  const bool looks_whole = text.find_first_of(".e") == std::string::npos;
  json += arrow::is_floating(array.type_id()) && looks_whole ? text + ".0" : text;
}

}  // namespace

void AppendJson(const arrow::Array& array, int64_t index, std::string& json) {
  using arrow::Type;
  switch (array.IsNull(index) ? Type::NA : array.type_id()) {
    case Type::STRING:
      return AppendQuoted(As<arrow::StringArray>(array).GetView(index), json);
    case Type::LARGE_STRING:
      return AppendQuoted(As<arrow::LargeStringArray>(array).GetView(index), json);
    case Type::STRING_VIEW:
      return AppendQuoted(As<arrow::StringViewArray>(array).GetView(index), json);
    case Type::STRUCT:
      return AppendStruct(As<arrow::StructArray>(array), index, json);
    case Type::LIST:
      return AppendList(As<arrow::ListArray>(array), index, json);
    case Type::LARGE_LIST:
      return AppendList(As<arrow::LargeListArray>(array), index, json);
    case Type::FIXED_SIZE_LIST:
      return AppendList(As<arrow::FixedSizeListArray>(array), index, json);
    case Type::DICTIONARY:
      return AppendJson(*As<arrow::DictionaryArray>(array).dictionary(),
                        As<arrow::DictionaryArray>(array).GetValueIndex(index), json);
    case Type::EXTENSION: {
      // The `datasets` library stores a value of mixed types as JSON text.
      const arrow::Array& stored = *As<arrow::ExtensionArray>(array).storage();
      if (As<arrow::ExtensionArray>(array).extension_type()->extension_name() != "arrow.json" ||
          stored.type_id() != Type::STRING)
        return AppendJson(stored, index, json);
      for (const char byte : As<arrow::StringArray>(stored).GetView(index))
        json += byte == '\n' || byte == '\r' ? ' ' : byte;
      return;
    }
    case Type::BOOL:
      json += As<arrow::BooleanArray>(array).Value(index) ? "true" : "false";
      return;
    default:
      if (!array.IsNull(index) && arrow::is_numeric(array.type_id()))
        return AppendNumber(array, index, json);
      json += "null";
  }
}

}  // namespace ballast::formats
