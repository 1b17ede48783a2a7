#include "gateway/api/json.h"

#include <boost/json/parser.hpp>
#include <fmt/core.h>

#include <charconv>

namespace headgate::api {
namespace {

namespace json = boost::json;

constexpr std::size_t escape_size = 6;  // \uXXXX

enum class Half : std::uint8_t { neither, high, low };

Half surrogate_at(std::string_view text, std::size_t offset) {
  const std::string_view escape = text.substr(offset, escape_size);
  unsigned unit = 0;
  if (escape.size() == escape_size && escape.starts_with("\\u")) {
    std::from_chars(escape.data() + 2, escape.data() + escape_size, unit, 16);
  }
  if (unit < 0xD800 || unit > 0xDFFF) {
    return Half::neither;
  }
  return unit < 0xDC00 ? Half::high : Half::low;
}

void replace_lone_surrogates(std::string& text) {
  for (std::size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 2)) {
    const Half half = surrogate_at(text, at);
    if (half == Half::high && surrogate_at(text, at + escape_size) == Half::low) {
      at += escape_size;
    } else if (half != Half::neither) {
      text.replace(at, escape_size, "\\ufffd");
    }
  }
}

// Two bytes of JSON can take fifty once parsed, so the size of a body bounds its memory poorly.
void check_value_count(std::string_view text) {
  if (text.size() <= max_json_values) {
    return;
  }
  std::size_t values = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); at += text[at] == '\\' ? 2 : 1) {
    const char letter = text[at];
    in_string = in_string != (letter == '"');
    if (!in_string && (letter == ',' || letter == '[' || letter == '{') &&
        ++values > max_json_values) {
      throw Error(413, "request_too_large",
                  fmt::format("the JSON holds more than {} values", max_json_values));
    }
  }
}

// Searching when a field is refused spares every good field the cost of carrying its path.
std::optional<std::string> path_to(const json::value* target, const json::value& from) {
  if (&from == target) {
    return "";
  }
  if (const json::object* members = from.if_object()) {
    for (const auto& member : *members) {
      if (const auto rest = path_to(target, member.value())) {
        return "." + std::string(member.key()) + *rest;
      }
    }
  } else if (const json::array* items = from.if_array()) {
    for (std::size_t index = 0; index < items->size(); ++index) {
      if (const auto rest = path_to(target, (*items)[index])) {
        return fmt::format("[{}]{}", index, *rest);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

json::value parse_json(std::string text) {
  check_value_count(text);
  replace_lone_surrogates(text);
  json::parse_options options;
  options.max_depth = max_json_depth;
  json::parser parser({}, options);
  json::error_code error;
  const std::size_t offset = parser.write(text, error);
  if (error == json::error::too_deep) {
    throw Error(400, "invalid_json",
                fmt::format("the JSON is nested more than {} levels deep", max_json_depth));
  }
  if (error) {
    throw Error(400, "invalid_json",
                fmt::format("the body is not valid JSON: {} at byte {}", error.message(), offset));
  }
  return parser.release();
}

Field Field::operator[](std::string_view key) const {
  if (!*this) {
    return *this;
  }
  const json::value* member = object().if_contains(key);
  return member != nullptr ? Field(document_, member, {}) : Field(document_, value_, key);
}

const json::value& Field::value() const {
  if (!*this) {
    refuse("is required", "missing_required_parameter");
  }
  return *value_;
}

const json::object& Field::object() const {
  if (!value().is_object()) {
    refuse("must be an object", "invalid_type");
  }
  return value_->get_object();
}

const json::array& Field::array() const {
  if (!value().is_array()) {
    refuse("must be an array", "invalid_type");
  }
  return value_->get_array();
}

std::string_view Field::text() const {
  if (!value().is_string()) {
    refuse("must be a string", "invalid_type");
  }
  return value_->get_string();
}

bool Field::flag() const {
  if (!value().is_bool()) {
    refuse("must be true or false", "invalid_type");
  }
  return value_->get_bool();
}

double Field::number(double least, double most) const {
  if (!value().is_number()) {
    refuse("must be a number", "invalid_type");
  }
  const auto number = value_->to_number<double>();
  if (number < least || number > most) {
    refuse(fmt::format("must be from {} to {}", least, most));
  }
  return number;
}

std::int64_t Field::integer(std::int64_t least, std::int64_t most) const {
  json::error_code inexact;
  const auto number = value().to_number<std::int64_t>(inexact);
  if (inexact || number < least || number > most) {
    const char* code = value_->is_number() ? "invalid_value" : "invalid_type";
    refuse(fmt::format("must be an integer from {} to {}", least, most), code);
  }
  return number;
}

std::optional<std::string> Field::optional_text() const {
  return *this ? std::optional<std::string>(text()) : std::nullopt;
}

void Field::refuse(std::string_view fault, const char* code) const {
  std::string path = path_to(value_, *document_).value_or("");
  if (!missing_.empty()) {
    path.append(".").append(missing_);
  }
  if (path.starts_with('.')) {
    path.erase(0, 1);
  }
  const std::string subject = path.empty() ? "the body" : "'" + path + "'";
  throw Error(400, code, fmt::format("{} {}", subject, fault), path);
}

}  // namespace headgate::api
