#include <algorithm>
#include <array>

#include "gateway/text/answer/call_reader.h"
#include "gateway/text/blanks.h"

namespace headgate::text {
namespace {

// The tags after a call's last value, in their order.
constexpr std::array closers{parameter_end, function_end, call_end};

// One parameter's value. A string leaves as it comes; what may be of another type waits for its
// end.
class ValueWriter {
 public:
  explicit ValueWriter(ValueTypes types = {}) : types_(types) {}

  void add(std::string_view text, std::string& json) {
    for (const char byte : text) {
      if (!std::exchange(started_, true) && byte == '\n') {
        continue;  // the one after the tag is markup
      }
      waiting_ += byte;
      blanks_ += blanks_ + 1 == waiting_.size() && is_blank(byte) ? 1 : 0;
      if (is_string_ || !types_.may_fit(std::string_view(waiting_).substr(blanks_))) {
        flush(json);
      }
    }
  }

  // As an open string.
  void flush(std::string& json) {
    json += std::exchange(is_string_, true) ? "" : "\"";
    add_escaped(json, waiting_);
    waiting_.clear();
  }

  void close(std::string& json) {
    if (const auto typed = is_string_ ? std::nullopt : types_.as_json(waiting_)) {
      json += *typed;
    } else {
      flush(json);
      json += '"';
    }
  }

 private:
  ValueTypes types_;
  std::string waiting_;
  std::size_t blanks_ = 0;  // that it starts with
  bool started_ = false;
  bool is_string_ = false;
};

class XmlCall final : public CallReader {
 public:
  explicit XmlCall(const CallForm& form) : form_(form) {}

  Status push(char byte) override {
    held_ += byte;
    if (place_ == Place::value_start) {
      on_one_line_ = byte != '\n';
      place_ = Place::value;
    }
    if (tag_at_ == std::string::npos && is_blank(byte) && (place_ != Place::value || closed_ > 0)) {
      return Status::reading;
    }
    tag_at_ = std::min(tag_at_, held_.size() - 1);
    if (place_ == Place::value) {
      return read_value();
    }
    return place_ == Place::function_tag ? read_function_tag() : read_inner_tag();
  }

  Status finish(bool cut) override {
    if (!cut && tag_at_ == std::string::npos && closed_ > 1) {
      return end_call();
    }
    if (place_ == Place::value || place_ == Place::value_start) {
      value_.add(held_, arguments_);
      value_.flush(arguments_);
    } else if (place_ == Place::parameter_tag || tag_at_ != std::string::npos) {
      arguments_ += held_;
    }
    return Status::broken;
  }

 private:
  enum class Place : std::uint8_t { function_tag, first_tag, parameter_tag, value_start, value };

  std::string_view tag() const { return std::string_view(held_).substr(tag_at_); }

  // Whether all that is held before the tag is a </parameter> that can end the value: at the start
  // of a line, or anywhere if the value started on the line of its own tag.
  bool after_value_end() const { return closed_ == 1 && (on_one_line_ || held_[0] == '\n'); }

  // Other runs of closers are held back too, in case the turn ends with them.
  Status read_value() {
    if (after_value_end() && tag() == function_end) {
      return end_call();
    }
    if (after_value_end() && tag() == parameter_begin) {
      value_.close(arguments_);
      arguments_ += ',';
      held_.erase(0, std::exchange(tag_at_, 0));
      closed_ = 0;
      place_ = Place::parameter_tag;
      return Status::reading;
    }
    const std::size_t closer = closer_started_by(tag());
    if (closer < closers.size() && tag() == closers[closer]) {
      closed_ = closer + 1;
      tag_at_ = std::string::npos;
    } else if (closer == closers.size() &&
               !(after_value_end() && parameter_begin.starts_with(tag()))) {
      release_value();
    }
    return Status::reading;
  }

  // Its place among the closers, of those that may still come; or their number.
  std::size_t closer_started_by(std::string_view text) const {
    return std::find_if(closers.begin() + closed_, closers.end(),
                        [&](std::string_view closer) { return closer.starts_with(text); }) -
           closers.begin();
  }

  // What is held is part of the value after all, but it may end with a newline and a tag's start.
  void release_value() {
    closed_ = 0;
    std::size_t kept = held_.rfind('<');
    if (kept == std::string::npos ||
        closer_started_by(std::string_view(held_).substr(kept)) == closers.size()) {
      kept = held_.size();
    }
    const std::size_t newline = kept > 0 && held_[kept - 1] == '\n' ? 1 : 0;
    tag_at_ = kept < held_.size() ? newline : std::string::npos;
    value_.add(std::string_view(held_).substr(0, kept - newline), arguments_);
    held_.erase(0, kept - newline);
  }

  Status end_call() {
    if (place_ == Place::value) {
      value_.close(arguments_);
    }
    arguments_ += '}';
    return Status::complete;
  }

  // Of a tag such as <function=NAME>: whether it is one so far, and with `name` when it is whole.
  bool read_named(std::string_view begin, std::string& name) const {
    const std::string_view text = tag();
    if (text.size() <= begin.size()) {
      return begin.starts_with(text);
    }
    if (text.back() == '>') {
      name = text.substr(begin.size(), text.size() - begin.size() - 1);
      return !name.empty();
    }
    return text.back() != '\n' && (text.back() != '<' || begin == parameter_begin);
  }

  Status read_function_tag() {
    if (!read_named(function_begin, name_)) {
      return Status::broken;
    }
    if (!name_.empty()) {
      arguments_ += '{';
      held_.erase(0, tag_at_);  // the tag stays, to lead the arguments if the call breaks here
      tag_at_ = std::string::npos;
      place_ = Place::first_tag;
    }
    return Status::reading;
  }

  Status read_inner_tag() {
    if (tag() == function_end || tag() == call_end) {
      return end_call();
    }
    if (tag() == parameter_begin) {
      held_.erase(0, std::exchange(tag_at_, 0));
      place_ = Place::parameter_tag;
    }
    std::string key;
    if (!function_end.starts_with(tag()) && !call_end.starts_with(tag()) &&
        !read_named(parameter_begin, key)) {
      arguments_ += held_;
      return Status::broken;
    }
    if (!key.empty()) {
      begin_value(key);
    }
    return Status::reading;
  }

  void begin_value(std::string_view key) {
    arguments_ += '"';
    add_escaped(arguments_, key);
    arguments_ += "\":";
    const auto tool = form_.tools.find(name_);
    value_ = ValueWriter(tool != form_.tools.end() ? tool->second.parameters.types_of(key)
                                                   : ValueTypes());
    held_.clear();
    tag_at_ = std::string::npos;
    place_ = Place::value_start;
  }

  const CallForm& form_;
  Place place_ = Place::function_tag;
  std::string held_;                        // markup, or what may turn out to be
  std::size_t tag_at_ = std::string::npos;  // where its unfinished tag starts
  std::size_t closed_ = 0;    // after a value: so many of the closers are held, or were skipped
  bool on_one_line_ = false;  // the value started on the line of its tag
  ValueWriter value_;
};

}  // namespace

std::unique_ptr<CallReader> read_xml_call(const CallForm& form) {
  return std::make_unique<XmlCall>(form);
}

}  // namespace headgate::text
