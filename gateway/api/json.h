// Reads JSON that somebody else wrote. Every fault is an api::Error that names the field.
#pragma once

#include <boost/json/value.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "gateway/api/error.h"

namespace headgate::api {

inline constexpr std::size_t max_json_depth = 64;
inline constexpr std::size_t max_json_values = std::size_t{1} << 21;

// Half a surrogate pair, which a JavaScript client makes by cutting a string, becomes U+FFFD.
boost::json::value parse_json(std::string text);

// A view of a place in a document. Null counts as absent, and reading what is absent throws.
class Field {
 public:
  explicit Field(const boost::json::value& document) : Field(&document, &document, {}) {}

  explicit operator bool() const { return missing_.empty() && !value_->is_null(); }

  // `key` must outlive the result. The member of an absent field is absent.
  Field operator[](std::string_view key) const;
  Field operator[](std::size_t index) const { return {document_, &array().at(index), {}}; }

  const boost::json::value& value() const;
  const boost::json::object& object() const;
  const boost::json::array& array() const;
  std::size_t size() const { return array().size(); }

  std::string_view text() const;
  bool flag() const;
  double number(double least, double most) const;
  std::int64_t integer(std::int64_t least, std::int64_t most) const;

  std::optional<std::string> optional_text() const;
  bool is_true() const { return *this && flag(); }

  // The message is the field's path, then `fault`: "must be a string".
  [[noreturn]] void refuse(std::string_view fault, const char* code = "invalid_value") const;

 private:
  Field(const boost::json::value* document, const boost::json::value* value,
        std::string_view missing)
      : document_(document), value_(value), missing_(missing) {}

  const boost::json::value* document_;
  const boost::json::value* value_;  // or the object that lacks the key `missing_`
  std::string_view missing_;
};

}  // namespace headgate::api
