#include "config/document.h"

#include <boost/locale/utf.hpp>
#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <numeric>
#include <sstream>

namespace headgate::config {
namespace {

constexpr std::size_t max_file_bytes = 1 << 20;
constexpr double max_amount = 1e9;

[[noreturn]] void fail_at(const std::filesystem::path& file, int line, std::string_view problem) {
  throw Error(fmt::format("{}:{}: {}", file.string(), line, problem));
}

std::string read_bytes(const std::filesystem::path& file) {
  std::string bytes(max_file_bytes + 1, '\0');
  std::ifstream stream(file, std::ios::binary);
  stream.read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  if (!stream.is_open() || stream.bad()) {
    throw Error(fmt::format("{}: cannot be read: {}", file.string(), std::strerror(errno)));
  }
  bytes.resize(stream.gcount());
  if (bytes.size() > max_file_bytes) {
    throw Error(fmt::format("{}: is over 1 MiB, too large for a configuration", file.string()));
  }
  return bytes;
}

// Refuses the text that yaml-cpp would misread, or reject without naming the cause.
std::string read_text(const std::filesystem::path& file) {
  std::istringstream lines(read_bytes(file));
  std::string text;
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    if (line.find('\0') != std::string::npos) {
      fail_at(file, number, "this is UTF-16 or binary data; save the file as UTF-8");
    }
    if (const auto end = line.find('\r'); end != std::string::npos && line[end + 1] > '\r') {
      fail_at(file, number, "a line ends in a lone CR; save the file with LF or CRLF endings");
    }
    const std::size_t start = line.find_first_not_of(" \t\r");
    if (start == std::string::npos || line[start] == '#') {
      std::ranges::replace(line, '\t', ' ');  // YAML allows tabs here, and yaml-cpp does not
    }
    text.append(line).push_back('\n');
    if (start == std::string::npos) {
      continue;
    }
    if (line.find('\t') < start) {
      fail_at(file, number, "this line is indented with a tab; YAML needs spaces");
    }
    const std::string_view content = std::string_view(line).substr(start);
    if (content.starts_with("```")) {
      fail_at(file, number, "this is a Markdown code fence; remove the line");
    }
    // Just after the indentation, a list's dash or the first key.
    const std::size_t gap = content.find_first_not_of("abcdefghijklmnopqrstuvwxyz_:- ");
    const std::string_view rest = content.substr(std::min(gap, content.size()));
    const bool in_syntax = gap == 0 || (!rest.empty() && std::strchr(":- ", content[gap - 1]));
    if (in_syntax && (rest.starts_with("\u00a0") || rest.starts_with("\u3000"))) {
      fail_at(file, number, "this line holds a no-break or wide space; type plain spaces");
    }
  }
  // yaml-cpp lets an unclosed quote swallow the rest of a file that ends in a line break.
  return text.erase(text.find_last_not_of(" \t\r\n") + 1);
}

// YAML::Load ignores all that follows the first document, and YAML::LoadAll never returns from a
// stray comma, so the second document is looked for by hand.
struct DocumentStart : YAML::EventHandler {
  using Style = YAML::EmitterStyle::value;
  void OnDocumentStart(const YAML::Mark& mark) override { line = mark.line + 1; }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t,
                const std::string&) override {}
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t, Style) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t, Style) override {}
  void OnMapEnd() override {}
  int line = 1;
};

YAML::Node parse(const std::filesystem::path& file) {
  const std::string text = read_text(file);
  try {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    DocumentStart start;
    if (parser.HandleNextDocument(start) && parser.HandleNextDocument(start)) {
      fail_at(file, start.line,
              "a second YAML document starts here; remove the ---, or align the keys above");
    }
    return YAML::Load(text);
  } catch (const YAML::Exception& error) {
    const char* fix = error.msg.starts_with(YAML::ErrorMsg::INVALID_ESCAPE)
                          ? "put text that holds a backslash in 'single quotes'"
                          : "check the indentation, brackets and quotes here and above";
    fail_at(file, std::max(error.mark.line + 1, 1), fmt::format("{}; {}", error.msg, fix));
  }
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (std::tolower(letter) == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

std::optional<std::string_view> nearest(std::string_view word,
                                        std::span<const std::string_view> words) {
  const auto distance = [&](std::string_view other) { return edit_distance(word, other); };
  const std::string_view best = *std::ranges::min_element(words, {}, distance);
  return distance(best) <= 1 + best.size() / 4 ? std::optional(best) : std::nullopt;
}

std::string place(std::string_view section) {
  if (section.empty()) {
    return "at the top level";
  }
  if (section.ends_with("[]")) {
    return fmt::format("in an item of `{}`", section.substr(0, section.size() - 2));
  }
  return fmt::format("under `{}`", section);
}

std::string advise(const Schema& schema, const std::string& section, const std::string& key) {
  std::vector<std::string> homes;
  for (const auto& [other, keys] : schema) {
    if (std::ranges::count(keys, key) > 0) {
      homes.push_back(place(other));
    }
  }
  if (!homes.empty()) {
    return fmt::format("it belongs {}", fmt::join(homes, " or "));
  }
  if (const auto meant = nearest(key, schema.at(section))) {
    return fmt::format("did you mean `{}`?", *meant);
  }
  for (const auto& [other, keys] : schema) {
    if (const auto meant = nearest(key, keys)) {
      return fmt::format("did you mean `{}`, {}?", *meant, place(other));
    }
  }
  return fmt::format("the keys here are {}", fmt::join(schema.at(section), ", "));
}

// The number that opens `text`, which is left with what follows it.
template <class T>
std::optional<T> take_number(std::string_view& text) {
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.remove_prefix(end - text.data());
  const bool valid = error == std::errc() && number >= 0 && number <= max_amount;
  return valid ? std::optional(number) : std::nullopt;
}

bool is_utf8(std::string_view text) {
  namespace utf = boost::locale::utf;
  for (auto next = text.begin(); next != text.end();) {
    if (!utf::is_valid_codepoint(utf::utf_traits<char>::decode(next, text.end()))) {
      return false;
    }
  }
  return true;
}

std::string join_path(const std::string& parent, std::string_view key) {
  return fmt::format("{}{}{}", parent, parent.empty() ? "" : ".", key);
}

}  // namespace

Value Value::read(const std::filesystem::path& file, const Schema& schema) {
  Value top;
  top.node_ = std::make_shared<YAML::Node>(parse(file));
  top.schema_ = &schema;
  top.file_ = file;
  return top;
}

void Value::fail(std::string_view problem) const {
  fail_at(file_, line_, fmt::format("{}{}{}", path_, path_.empty() ? "" : ": ", problem));
}

Value Value::child(const YAML::Node& node, int line, std::string path, std::string section) const {
  Value value = *this;
  value.node_ = std::make_shared<YAML::Node>(node);
  value.line_ = line;
  value.path_ = std::move(path);
  value.section_ = std::move(section);
  return value;
}

void Value::check_keys() const {
  const auto& keys = schema_->at(section_);
  if (!node_->IsMap() && !node_->IsNull()) {
    fail(fmt::format("expected `key: value` pairs, with keys among {}", fmt::join(keys, ", ")));
  }
  std::map<std::string, int> lines;
  for (const auto& entry : *node_) {
    const std::string& key = entry.first.Scalar();
    const int line = entry.first.Mark().line + 1;
    // What follows a colon may be a secret.
    if (const auto colon = key.find_first_of(":="); colon != std::string::npos) {
      fail_at(file_, line, fmt::format("put a colon and a space after `{}`", key.substr(0, colon)));
    }
    if (std::ranges::count(keys, key) == 0) {
      fail_at(file_, line,
              fmt::format("unknown key `{}` {}; {}", key, place(section_),
                          advise(*schema_, section_, key)));
    }
    if (const auto [first, fresh] = lines.emplace(key, line); !fresh) {
      fail_at(file_, line,
              fmt::format("`{}` is already set on line {}; keep one", key, first->second));
    }
  }
}

std::optional<Value> Value::find(std::string_view key) const {
  check_keys();
  for (const auto& entry : *node_) {
    if (entry.first.Scalar() == key) {
      return child(entry.second, entry.first.Mark().line + 1, join_path(path_, key),
                   join_path(section_, key));
    }
  }
  return std::nullopt;
}

Value Value::require(std::string_view key, std::string_view example) const {
  auto value = find(key);
  if (!value) {
    fail(fmt::format("`{0}` is missing; add it, as in `{0}: {1}`", key, example));
  }
  return *std::move(value);
}

std::vector<Value> Value::items() const {
  if (!node_->IsSequence() && !node_->IsNull()) {
    fail("expected a list; start each item with `- `, or put the items in [brackets]");
  }
  std::vector<Value> items;
  for (const YAML::Node& item : *node_) {
    const int line = item.IsNull() ? line_ : item.Mark().line + 1;
    items.push_back(child(item, line, fmt::format("{}[{}]", path_, items.size()), section_ + "[]"));
  }
  return items;
}

std::string Value::text() const {
  if (node_->IsMap() || node_->IsSequence()) {
    fail("expected one value; put text that holds brackets or a colon in 'single quotes'");
  }
  if (node_->Tag() != "?" && node_->Tag() != "!" && !node_->Tag().empty()) {
    fail("YAML reads a leading ! as a tag; put the text in 'single quotes'");
  }
  const std::string& text = node_->Scalar();
  if (text.empty()) {
    fail("has no value; give one, or remove it");
  }
  if (std::ranges::any_of(text, [](unsigned char byte) { return byte < ' '; })) {
    fail("holds a control character; write it on one line, with any backslash in 'single quotes'");
  }
  if (!is_utf8(text)) {
    fail("holds bytes of another encoding; save the file as UTF-8");
  }
  if (node_->Tag() == "?" && (text.starts_with("“") || text.starts_with("‘"))) {
    fail("starts with a curly quote, which YAML takes as text; type straight quotes");
  }
  return text;
}

std::size_t Value::choice(std::span<const std::string_view> choices) const {
  const std::string word = text();
  const auto found = std::ranges::find(choices, word);
  if (found == choices.end()) {
    const auto meant = nearest(word, choices);
    fail(fmt::format("`{}` is not supported; {}", word,
                     meant ? fmt::format("did you mean `{}`?", *meant)
                           : fmt::format("use {}", fmt::join(choices, " or "))));
  }
  return found - choices.begin();
}

bool Value::boolean() const {
  bool value = false;
  if (!YAML::convert<bool>::decode(*node_, value)) {
    fail(fmt::format("expected true or false (or on or off), not `{}`", text()));
  }
  return value;
}

std::int32_t Value::count() const {
  const std::string written = text();
  std::string_view rest = written;
  const auto number = take_number<std::int32_t>(rest);
  if (number.value_or(0) == 0 || !rest.empty()) {
    fail(fmt::format("expected a whole number from 1 to {}, in digits only, not `{}`", max_amount,
                     written));
  }
  return *number;
}

double Value::amount() const {
  const std::string written = text();
  std::string_view rest = written;
  const auto number = take_number<double>(rest);
  if (!number || !rest.empty()) {
    fail(fmt::format("expected a number from 0 to {}, such as 2.5, not `{}`", max_amount, written));
  }
  return *number;
}

Seconds Value::duration() const {
  const std::string written = text();
  return locate([&] { return parse_duration(written); });
}

std::filesystem::path Value::path() const {
  std::string written = text();
  if (written.starts_with('~')) {
    const char* home = std::getenv("HOME");
    if (home == nullptr || (written.size() > 1 && written[1] != '/')) {
      fail("only ~/ is expanded, and only when HOME is set; write the whole path");
    }
    written.replace(0, 1, home);
  }
  return std::filesystem::absolute(file_).parent_path() / written;
}

}  // namespace headgate::config
