// What the tests of the APIs share.
#pragma once

#include <boost/json/parse.hpp>
#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "gateway/api/anthropic.h"
#include "gateway/api/responses.h"
#include "gateway/http/sse.h"

namespace headgate::api {

namespace json = boost::json;
using anthropic::messages;
using openai::chat;
using openai::responses;

// The text of a test's JSON has ' for ", which spares it most escapes.
inline std::string requote(std::string text) {
  std::ranges::replace(text, '\'', '"');
  return text;
}

inline json::value tree(const std::string& text) {
  return json::parse(requote(text));
}

inline Request parse(const Dialect& dialect, const std::string& body) {
  return dialect.parse(requote(body), {});
}

// A request of each API that says hi, with further `fields`.
inline Request hello(const Dialect& dialect, const std::string& fields = "") {
  const std::string key = &dialect == &openai::responses ? "input" : "messages";
  return parse(dialect, "{'" + key + "':[{'role':'user','content':'hi'}]" +
                            (fields.empty() ? "" : ",") + fields + "}");
}

inline std::string encode(const Dialect& dialect, const Request& request,
                          const std::vector<Event>& events, const Usage& usage = {}) {
  const auto encoder = dialect.encoder(request, "m");
  std::string out;
  for (const Event& event : events) {
    encoder->event(event, out);
  }
  encoder->end(usage, out);
  return out;
}

// The data of each event but [DONE].
inline json::array stream_data(const std::string& bytes) {
  json::array result;
  for (const http::SseEvent& event : http::SseParser().feed(bytes)) {
    if (event.data != "[DONE]") {
      result.push_back(json::parse(event.data));
      if (!event.type.empty()) {
        EXPECT_EQ(result.back().at("type").as_string(), event.type);
      }
    }
  }
  return result;
}

inline Error error_of(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error;
  }
  return {200, "accepted", ""};
}

}  // namespace headgate::api
