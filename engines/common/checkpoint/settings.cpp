#include "engines/common/checkpoint/settings.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>

#include <algorithm>
#include <span>

#include "engines/common/checkpoint/file.h"

namespace headgate::engine {
namespace {

namespace json = boost::json;

std::span<const json::value> as_list(const json::value* value) {
  if (value == nullptr) {
    return {};
  }
  if (const json::array* array = value->if_array()) {
    return {array->data(), array->size()};
  }
  return {value, 1};
}

std::optional<std::int64_t> integer_within(const json::value& value, std::int64_t least,
                                           std::int64_t most) {
  json::error_code error;
  const auto number = value.to_number<std::int64_t>(error);
  if (error || number < least || number > most) {
    return {};
  }
  return number;
}

std::string written(const json::value& value) {
  return value.is_double() ? fmt::format("{}", value.get_double()) : json::serialize(value);
}

}  // namespace

Settings::Settings(json::value&& root, std::string file) : file_(std::move(file)) {
  if (!root.is_object()) {
    refuse("{} does not hold a JSON object", file_);
  }
  object_ = std::make_shared<json::object>(std::move(root.get_object()));
}

Settings Settings::parse(std::string_view text, std::string file) {
  json::error_code error;
  json::value root = json::parse(text, error);
  if (error) {
    refuse("{} is not valid JSON: {}", file, error.message());
  }
  return {std::move(root), std::move(file)};
}

Settings Settings::read(const std::filesystem::path& path) {
  return parse(read_text(path), path.string());
}

Settings Settings::read_optional(const std::filesystem::path& path) {
  return std::filesystem::exists(path) ? read(path) : Settings(json::object(), path.string());
}

Settings Settings::nested(const json::value& value, Key key) const {
  if (!value.is_object()) {
    reject(key, "an object is needed");
  }
  Settings result = *this;
  result.object_ = {object_, &value.get_object()};
  result.path_ = fmt::format("{}{}{}.", path_, prefix_, key);
  result.prefix_.clear();
  return result;
}

Settings Settings::child(Key key) const {
  static const json::value nothing = json::object();
  const json::value* value = find(key);
  return nested(value != nullptr ? *value : nothing, key);
}

std::vector<Settings> Settings::children(Key key) const {
  std::vector<Settings> result;
  for (const json::value& value : as_list(find(key))) {
    result.push_back(nested(value, key));
  }
  return result;
}

Settings Settings::prefixed(std::string_view prefix) const {
  Settings result = *this;
  result.prefix_ += prefix;
  return result;
}

Settings::Key Settings::either(std::initializer_list<Key> keys) const {
  const auto* found = std::ranges::find_if(keys, [&](Key key) { return has(key); });
  return found != keys.end() ? *found : *keys.begin();
}

std::vector<Settings::Key> Settings::keys() const {
  std::vector<Key> result;
  for (const auto& entry : *object_) {
    const Key key = entry.key();
    if (key.starts_with(prefix_) && !entry.value().is_null()) {
      result.push_back(key.substr(prefix_.size()));
    }
  }
  return result;
}

const json::value* Settings::find(Key key) const {
  const json::value* value = object_->if_contains(prefix_ + std::string(key));
  return value != nullptr && !value->is_null() ? value : nullptr;
}

std::int64_t Settings::integer(Key key, std::int64_t least, std::int64_t most,
                               std::optional<std::int64_t> fallback) const {
  const json::value* value = find(key);
  const auto number = value != nullptr ? integer_within(*value, least, most) : fallback;
  if (!number || *number < least || *number > most) {
    reject(key, fmt::format("a whole number from {} to {} is needed", least, most));
  }
  return *number;
}

double Settings::number(Key key, double least, double most, std::optional<double> fallback) const {
  const json::value* value = find(key);
  if (value == nullptr && fallback) {
    return *fallback;
  }
  if (value != nullptr && value->is_number()) {
    const auto number = value->to_number<double>();
    if (number >= least && number <= most) {
      return number;
    }
  }
  reject(key, fmt::format("a number from {} to {} is needed", least, most));
}

std::string_view Settings::text(Key key, std::optional<std::string_view> fallback) const {
  const json::value* value = find(key);
  if (value == nullptr && fallback) {
    return *fallback;
  }
  if (value == nullptr || !value->is_string()) {
    reject(key, "a string is needed");
  }
  return value->get_string();
}

bool Settings::flag(Key key, bool fallback) const {
  const json::value* value = find(key);
  if (value != nullptr && !value->is_bool()) {
    reject(key, "true or false is needed");
  }
  return value != nullptr ? value->get_bool() : fallback;
}

std::vector<std::int64_t> Settings::integers(Key key, std::int64_t least, std::int64_t most) const {
  std::vector<std::int64_t> result;
  for (const json::value& value : as_list(find(key))) {
    const auto number = integer_within(value, least, most);
    if (!number) {
      reject(key, fmt::format("whole numbers from {} to {} are needed", least, most));
    }
    result.push_back(*number);
  }
  return result;
}

std::vector<bool> Settings::flags(Key key) const {
  std::vector<bool> result;
  for (const json::value& value : as_list(find(key))) {
    if (!value.is_bool()) {
      reject(key, "true or false is needed for each");
    }
    result.push_back(value.get_bool());
  }
  return result;
}

std::vector<std::string_view> Settings::texts(Key key) const {
  std::vector<std::string_view> result;
  for (const json::value& value : as_list(find(key))) {
    if (!value.is_string()) {
      reject(key, "strings are needed");
    }
    result.emplace_back(value.get_string());
  }
  return result;
}

void Settings::allow_only(Key key, std::initializer_list<std::string_view> values) const {
  const json::value* value = find(key);
  if (value == nullptr) {
    return;
  }
  const std::string text = written(*value);
  if (text == "{}" || text == "[]" || std::ranges::count(values, text) > 0) {
    return;
  }
  reject(key, values.size() == 0 ? "that is not supported"
                                 : "the supported values are " + list_names(values));
}

void Settings::reject(Key key, std::string_view reason) const {
  const json::value* value = find(key);
  refuse("{}: {}{}{} is {:.80}, but {}", file_, path_, prefix_, key,
         value != nullptr ? written(*value) : "missing", reason);
}

}  // namespace headgate::engine
