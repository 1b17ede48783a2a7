// Typed access to a JSON object or to GGUF metadata. Every error names the file and the setting.
// A null counts as absent, as it does in transformers.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace boost::json {
class object;
class value;
}  // namespace boost::json

namespace headgate::engine {

class Settings {
 public:
  using Key = std::string_view;

  Settings(boost::json::value&& root, std::string file);
  static Settings parse(std::string_view json, std::string file);
  static Settings read(const std::filesystem::path& path);
  // Empty if there is no such file.
  static Settings read_optional(const std::filesystem::path& path);

  // A nested object; empty if absent.
  Settings child(Key key) const;
  // A list of objects; empty if absent.
  std::vector<Settings> children(Key key) const;
  // The keys that start with `prefix`, without it.
  Settings prefixed(std::string_view prefix) const;

  bool has(Key key) const { return find(key) != nullptr; }
  // The first of `keys` that is present, else the first.
  Key either(std::initializer_list<Key> keys) const;
  std::vector<Key> keys() const;
  const boost::json::value* find(Key key) const;

  // Without a fallback, the setting is required.
  std::int64_t integer(Key key, std::int64_t least, std::int64_t most,
                       std::optional<std::int64_t> fallback = {}) const;
  double number(Key key, double least, double most, std::optional<double> fallback = {}) const;
  std::string_view text(Key key, std::optional<std::string_view> fallback = {}) const;
  bool flag(Key key, bool fallback) const;

  // A list, or a single value as a list of one; empty if absent.
  std::vector<std::int64_t> integers(Key key, std::int64_t least, std::int64_t most) const;
  std::vector<bool> flags(Key key) const;
  std::vector<std::string_view> texts(Key key) const;

  // Refuses the setting unless it is absent, an empty list or object, or one of these JSON texts.
  void allow_only(Key key, std::initializer_list<std::string_view> values) const;

  // Throws "FILE: KEY is VALUE, but REASON".
  [[noreturn]] void reject(Key key, std::string_view reason) const;

 private:
  Settings nested(const boost::json::value& value, Key key) const;

  std::shared_ptr<const boost::json::object> object_;  // shares ownership of the whole document
  std::string file_;
  std::string path_;    // of this object in the document: "text_config."
  std::string prefix_;  // of every key
};

}  // namespace headgate::engine
