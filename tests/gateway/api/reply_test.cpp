#include <limits>
#include <random>

#include "gateway/api/answer.h"
#include "gateway/api/upstream.h"
#include "tests/gateway/api/support.h"

namespace headgate::api {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr const char* streamed = "'stream':true,'stream_options':{'include_usage':true}";

std::vector<std::string> types(const json::array& events) {
  std::vector<std::string> result;
  for (const json::value& event : events) {
    result.emplace_back(event.at("type").as_string());
  }
  return result;
}

// Text and whole calls in any order. With `interleaved`, each call's end comes last.
std::vector<Event> random_events(std::mt19937& random, bool interleaved) {
  const std::array texts{"a", "\n\ndata: [DONE]\n\n", "🦊", "\"\\", "\x01"};
  std::vector<Event> events;
  std::vector<Event> ends;
  std::size_t calls = 0;
  for (std::size_t left = random() % 9; left > 0; --left) {
    if (random() % 3 != 0) {
      events.push_back({0, Text{static_cast<Channel>(random() % 2), texts[random() % 5]}});
      continue;
    }
    events.push_back({0, CallPiece{calls, "id" + std::to_string(left), "f", "{\"a\":"}});
    (interleaved ? ends : events).push_back({0, CallPiece{calls++, "", "", "1}"}});
  }
  events.insert(events.end(), ends.begin(), ends.end());
  events.push_back({0, Finished{calls > 0 ? FinishReason::tool_calls : FinishReason::length}});
  return events;
}

auto joined(const std::vector<Event>& events) {
  Answer answer;
  for (const Event& event : events) {
    answer.add(event);
  }
  const Choice& choice = answer.choices.at(0);
  return std::tuple(choice.content, choice.reasoning, choice.calls, choice.finish);
}

TEST(Replies, AnyAnswerSurvivesChatAndMessagesStreamedOrWhole) {
  std::mt19937 random(1);
  for (int round = 0; round < 400; ++round) {
    const bool stream = round % 2 == 0;
    const bool own = round % 4 < 2;
    const Dialect& dialect = own ? messages : chat;
    const std::vector<Event> events = random_events(random, !own);
    const Usage usage{round + 9, round, 3, 2, 1};
    const std::string bytes =
        encode(dialect, hello(dialect, stream ? streamed : ""), events, usage);
    const auto decoder =
        upstream_decoder(hello(responses), own ? Flavour::anthropic : Flavour::other);
    std::vector<Event> decoded;
    if (stream) {
      for (const http::SseEvent& event : http::SseParser().feed(bytes)) {
        decoder->decode(event.data, decoded);
      }
    } else {
      decoder->decode_whole(bytes, decoded);
    }
    ASSERT_TRUE(joined(decoded) == joined(events)) << bytes;
    ASSERT_TRUE(decoder->complete() && decoder->closed() && decoder->usage() == usage) << bytes;
  }
}

TEST(Replies, TheDeltasOfAResponseJoinIntoItsItemsAndEqualTheWholeOne) {
  std::mt19937 random(2);
  for (int round = 0; round < 200; ++round) {
    const std::vector<Event> events = random_events(random, round % 2 == 0);
    const json::array stream = stream_data(encode(responses, hello(responses, streamed), events));
    json::array output = stream.back().at("response").at("output").as_array();
    std::vector<std::string> texts(output.size());
    std::size_t done = 0;
    for (std::size_t number = 0; number < stream.size(); ++number) {
      const json::object& event = stream[number].as_object();
      ASSERT_EQ(event.at("sequence_number"), number);
      if (event.contains("delta")) {
        const auto index = event.at("output_index").to_number<std::size_t>();
        ASSERT_EQ(event.at("item_id"), output.at(index).at("id"));
        texts[index] += event.at("delta").as_string();
      } else if (event.at("type") == "response.output_item.done") {
        ASSERT_EQ(event.at("item"), output.at(event.at("output_index").as_int64()));
        ++done;
      }
    }
    ASSERT_EQ(done, output.size());
    json::value whole = json::parse(encode(responses, hello(responses), events)).at("output");
    for (std::size_t index = 0; index < output.size(); ++index) {
      json::object& item = output[index].as_object();
      const bool call = item.contains("arguments");
      ASSERT_EQ((call ? item["arguments"] : item["content"].at(0).at("text")).as_string(),
                texts[index]);
      item["id"] = whole.at(index).at("id");
    }
    ASSERT_EQ(whole, output);
  }
}

TEST(Replies, AResponsesEventsComeInTheirOrder) {
  const json::array events = stream_data(
      encode(responses, hello(responses, streamed), {{0, Text{.text = "hi"}}, {0, Finished{}}}));
  EXPECT_THAT(
      types(events),
      ElementsAre("response.created", "response.output_item.added", "response.content_part.added",
                  "response.output_text.delta", "response.output_text.done",
                  "response.content_part.done", "response.output_item.done", "response.completed"));
  EXPECT_EQ(events[2].at("part"),
            tree("{'type':'output_text','text':'','annotations':[],'logprobs':[]}"));
}

TEST(Replies, NamespacedAndCustomCallsComeBackAsTheyWereDeclared) {
  const Request request = hello(responses, R"('tools':[{'type':'custom','name':'patch'},
      {'type':'namespace','name':'fs','tools':[{'type':'function','name':'read'}]},
      {'type':'namespace','name':'db','tools':[{'type':'function','name':'read'}]}])");
  json::value output = json::parse(encode(responses, request,
                                          {{0, CallPiece{0, "1", "db__read", ""}},
                                           {0, CallPiece{1, "2", "patch", R"({"input":"a\nb"})"}},
                                           {0, Finished{FinishReason::tool_calls}}}))
                           .at("output");
  for (json::value& item : output.as_array()) {
    item.as_object().erase("id");
  }
  EXPECT_EQ(output, tree(R"([
      {'type':'function_call','status':'completed','call_id':'1','namespace':'db','name':'read',
       'arguments':'{}'},
      {'type':'custom_tool_call','status':'completed','call_id':'2','name':'patch','input':'a\nb'}])"));
}

TEST(Replies, ACallThatTheLimitCutsNeverLooksWhole) {
  const std::vector<Event> events{{0, CallPiece{0, "c", "f", "{\"p\":"}},
                                  {0, Finished{FinishReason::length}}};
  EXPECT_EQ(json::parse(encode(chat, hello(chat), events)).at("choices"), tree(R"([{
      'index':0,'logprobs':null,'finish_reason':'length',
      'message':{'role':'assistant','content':null,'refusal':null,'tool_calls':[
        {'id':'c','type':'function','function':{'name':'f','arguments':'{\'p\':'}}]}}])"));
  const json::value message = json::parse(encode(messages, hello(messages), events));
  EXPECT_EQ(message.at("stop_reason"), "max_tokens");
  EXPECT_EQ(message.at("content").at(0).at("input"), tree(R"({'arguments':'{\'p\':'})"));
  const json::array stream = stream_data(encode(responses, hello(responses, streamed), events));
  const json::value& response = stream.back().at("response");
  EXPECT_EQ(stream.back().at("type"), "response.incomplete");
  EXPECT_EQ(response.at("incomplete_details").at("reason"), "max_output_tokens");
  EXPECT_EQ(response.at("output").at(0).at("status"), "incomplete");
  EXPECT_THAT(types(stream), Not(testing::Contains("response.output_item.done")));
}

TEST(Replies, AMessageNamesItsStopStringAndCountsTheCacheApart) {
  json::value message = json::parse(encode(messages, hello(messages),
                                           {{0, Text{Channel::reasoning, "try 5"}},
                                            {0, Text{.text = "4 "}},
                                            {0, Finished{FinishReason::stop, "5"}}},
                                           {1000, 900, 7}));
  message.as_object().erase("id");
  EXPECT_EQ(message, tree(R"({'type':'message','role':'assistant','model':'m','content':[
      {'type':'thinking','thinking':'try 5','signature':'headgate'},{'type':'text','text':'4 '}],
      'stop_reason':'stop_sequence','stop_sequence':'5','usage':{'input_tokens':100,
      'cache_creation_input_tokens':0,'cache_read_input_tokens':900,'output_tokens':7}})"));
}

TEST(Replies, EachApiKeepsAliveAndFailsInItsOwnWay) {
  const auto run = [](const Dialect& dialect) {
    const auto encoder = dialect.encoder(hello(dialect, streamed), "m");
    std::string out;
    encoder->keep_alive(out);
    encoder->event({0, Text{.text = "a"}}, out);
    encoder->fail({502, "upstream_error", "lost\n\n"}, out);
    return out;
  };
  EXPECT_TRUE(run(chat).starts_with(": keep-alive\n\n"));
  EXPECT_EQ(stream_data(run(chat)).back().at("error").at("message"), "lost\n\n");
  EXPECT_THAT(run(chat), Not(HasSubstr("[DONE]")));
  EXPECT_THAT(
      types(stream_data(run(messages))),
      ElementsAre("ping", "message_start", "content_block_start", "content_block_delta", "error"));
  EXPECT_THAT(
      types(stream_data(run(responses))),
      ElementsAre("response.created", "response.in_progress", "response.output_item.added",
                  "response.content_part.added", "response.output_text.delta", "response.failed"));
}

TEST(Replies, AnErrorHasTheTypeThatEachApiGivesItsStatus) {
  const std::tuple<int, const char*, const char*> cases[] = {
      {400, "invalid_request_error", "invalid_request_error"},
      {401, "authentication_error", "authentication_error"},
      {403, "permission_error", "permission_error"},
      {404, "invalid_request_error", "not_found_error"},
      {413, "invalid_request_error", "request_too_large"},
      {429, "rate_limit_error", "rate_limit_error"},
      {500, "server_error", "api_error"},
      {503, "server_error", "overloaded_error"},
  };
  for (const auto& [status, in_chat, in_messages] : cases) {
    const Error error(status, "", "");
    EXPECT_EQ(json::parse(chat.error_body(error)).at("error").at("type"), in_chat);
    EXPECT_EQ(json::parse(messages.error_body(error)).at("error").at("type"), in_messages);
  }
}

TEST(Replies, OverflowIsWordedSoThatEachClientCompacts) {
  const Error error = context_overflow(5000, 4096);
  EXPECT_EQ(json::parse(chat.error_body(error)).at("error").at("code"), "context_length_exceeded");
  EXPECT_EQ(json::parse(messages.error_body(error)), tree(R"({'type':'error','error':{
      'type':'invalid_request_error','message':'prompt is too long: 5000 tokens > 4096 maximum'}})"));
  const auto encoder = responses.encoder(hello(responses, streamed), "m");
  EXPECT_TRUE(encoder->streams(error));
  EXPECT_FALSE(encoder->streams({503, "engine_down", ""}));
  std::string out;
  encoder->fail(error, out);
  EXPECT_EQ(stream_data(out).back().at("response").at("error").at("code"),
            "context_length_exceeded");
}

TEST(Replies, LogprobsSurviveAChatStream) {
  const Candidate fox{"🦊", "🦊", -0.25};
  const std::vector<Event> events{{1, Text{Channel::content, "🦊", {{fox, {fox}}}}},
                                  {0, Text{Channel::refusal, "no"}}};
  const Request request = hello(chat, "'n':2,'logprobs':true,'stream':true");
  const auto decoder = upstream_decoder(request, Flavour::other);
  std::vector<Event> decoded;
  for (const http::SseEvent& event : http::SseParser().feed(encode(chat, request, events))) {
    decoder->decode(event.data, decoded);
  }
  EXPECT_TRUE(decoded == events);
}

TEST(Replies, ACompletionsOffsetsCountCharactersAndItsLogprobsStayFinite) {
  const Candidate accent{"é", "é", -0.5};
  const Candidate impossible{"b", "b", -std::numeric_limits<double>::infinity()};
  const std::string reply =
      encode(openai::completions, {.top_logprobs = 1},
             {{0, Text{Channel::content, "éb", {{accent, {}}, {impossible, {accent}}}}}});
  EXPECT_EQ(json::parse(reply).at("choices").at(0).at("logprobs"), tree(R"({
      'tokens':['é','b'],'token_logprobs':[-0.5,-9999.0],'text_offset':[0,1],
      'top_logprobs':[{'é':-0.5},{'é':-0.5,'b':-9999.0}]})"));
}

}  // namespace
}  // namespace headgate::api
