#include "gateway/http/sse.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace headgate::http {

std::vector<SseEvent> SseParser::feed(std::string_view bytes) {
  std::vector<SseEvent> events;
  while (!bytes.empty()) {
    if (std::exchange(after_carriage_return_, false) && bytes.front() == '\n') {
      bytes.remove_prefix(1);
      continue;
    }
    const auto* end =
        std::ranges::find_if(bytes, [](char byte) { return byte == '\n' || byte == '\r'; });
    line_.append(bytes.begin(), end);
    if (line_.size() + event_.data.size() > max_event_bytes) {
      throw std::length_error("a server-sent event is larger than " +
                              std::to_string(max_event_bytes) + " bytes");
    }
    if (end == bytes.end()) {
      break;
    }
    after_carriage_return_ = *end == '\r';
    bytes = {end + 1, bytes.end()};
    end_line(events);
    line_.clear();
  }
  return events;
}

void SseParser::end_line(std::vector<SseEvent>& events) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  std::string_view line = line_;
  if (std::exchange(first_line_, false) && line.starts_with(byte_order_mark)) {
    line.remove_prefix(byte_order_mark.size());
  }
  if (line.empty()) {
    SseEvent event = std::exchange(event_, {});
    if (!event.data.empty()) {
      event.data.pop_back();
      events.push_back(std::move(event));
    }
    return;
  }
  const std::string_view field = line.substr(0, line.find(':'));
  std::string_view value = line.substr(std::min(field.size() + 1, line.size()));
  if (value.starts_with(' ')) {
    value.remove_prefix(1);
  }
  if (field == "data") {
    event_.data.append(value).push_back('\n');
  } else if (field == "event") {
    event_.type = value;
  }
}

void write_sse_event(std::string& out, std::string_view data) {
  out.append("data: ").append(data).append("\n\n");
}

}  // namespace headgate::http
