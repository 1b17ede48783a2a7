#include "gateway/api/upstream.h"

#include <functional>

#include "tests/gateway/api/support.h"

namespace headgate::api {
namespace {

using testing::HasSubstr;
using testing::Not;

json::object sent(const Request& request, Flavour flavour, bool paid = false,
                  std::int32_t limit = 7) {
  return json::parse(UpstreamRequest(request, {flavour, "big", paid}).body(limit)).as_object();
}

// What goes to that model of Anthropic's, but for the members that every request has.
json::object settings(const Request& request, const std::string& model,
                      std::int32_t limit = 30000) {
  json::object body =
      json::parse(UpstreamRequest(request, {Flavour::anthropic, model, true}).body(limit))
          .as_object();
  for (const char* key : {"model", "stream", "messages", "max_tokens"}) {
    body.erase(key);
  }
  return body;
}

struct Decoded {
  std::vector<Event> events;
  std::optional<Usage> usage;
  bool complete = false;
};

Decoded decode(const Request& request, Flavour flavour, const std::vector<std::string>& chunks) {
  const auto decoder = upstream_decoder(request, flavour);
  std::vector<Event> events;
  for (const std::string& chunk : chunks) {
    decoder->decode(requote(chunk), events);
  }
  return {events, decoder->usage(), decoder->complete()};
}

// What a client of that API gets of a server's chunks.
std::string relayed(Flavour flavour, const std::vector<std::string>& chunks, const Dialect& dialect,
                    const std::string& fields) {
  const Request request = hello(dialect, fields);
  const Decoded decoded = decode(request, flavour, chunks);
  return encode(dialect, request, decoded.events, *decoded.usage);
}

TEST(UpstreamRequest, AClientsOwnBytesPassButNeitherItsModelNorItsLimit) {
  const std::string tools = R"([{"function":{"name":"f","parameters":{"why":1.10,"a":1e400}}}])";
  const Request request = parse(chat, R"({'model':'a','mod\u0065l':'b','MODEL':'c','n':9,'n':1,
      'max_tokens':99,'max_completion_tokens':99,'n_predict':99,'max_to\u212Aens':99,'stream':false,
      'stream_options':{'include_usage':false,'x':1},'x_new':[1],'tools':)" +
                                          tools + R"(,
      'messages':[{'role':'user','content':[{'type':'text','text':'hi','x':2}],'x':3}]})");
  const UpstreamRequest upstream(request, {Flavour::vllm, "big"});
  EXPECT_EQ(upstream.content(),
            requote("{'model':'big','messages':[{'role':'user','content':"
                    "[{'type':'text','text':'hi','x':2}],'x':3}],'tools':" +
                    tools +
                    ",'stream':true,'stream_options':{'include_usage':true,'x':1},"
                    "'x_new':[1]}"));
  EXPECT_EQ(upstream.body(7),
            upstream.content().substr(0, upstream.content().size() - 1) + ",\"max_tokens\":7}");
  EXPECT_EQ(upstream.body(std::nullopt), upstream.content());
  EXPECT_EQ(
      sent(hello(chat), cloud_flavour("https://api.openai.com/v1")).at("max_completion_tokens"), 7);
  EXPECT_EQ(cloud_flavour("https://proxy.example/api.openai.com/v1"), Flavour::other);
}

TEST(UpstreamRequest, APaidServerIsSentNothingThatCostsMoreThanTokens) {
  const Request request = hello(chat, "'service_tier':'priority','plugins':[1],'user':'me'");
  EXPECT_TRUE(sent(request, Flavour::other).contains("plugins"));
  EXPECT_EQ(sent(request, Flavour::other, true), tree(R"({'model':'big','max_tokens':7,
      'messages':[{'role':'user','content':'hi'}],
      'stream':true,'stream_options':{'include_usage':true}})"));
  EXPECT_EQ(sent(hello(messages, R"('speed':'fast','fallbacks':[1],'x':1,'max_tokens':99,
      'tools':[{'type':'web_search_1'},{'name':'f','input_schema':{},'x':2}],
      'context_management':{'edits':[{'type':'compact_1'},{'type':'clear_tool_uses_1'}]})"),
                 Flavour::anthropic, true),
            tree(R"({'model':'big','max_tokens':7,'stream':true,'x':1,
      'messages':[{'role':'user','content':'hi'}],'tools':[{'name':'f','input_schema':{},'x':2}],
      'context_management':{'edits':[{'type':'clear_tool_uses_1'}]}})"));
}

TEST(UpstreamRequest, NoApiGivesACloudASurchargeOrTheClientsIdentity) {
  for (const char* key :
       {"models", "fallbacks", "plugins", "compaction", "extra_body", "Provider",
        "Web_Search_Options", "deferred_tools", "user", "safety_identifier", "metadata", "store"}) {
    const std::string fields = "'x_new':1,'" + std::string(key) + "':{}";
    for (const json::object& body : {sent(hello(chat, fields), Flavour::other, true),
                                     sent(hello(messages, fields), Flavour::anthropic, true)}) {
      EXPECT_FALSE(body.contains(key)) << key;
      EXPECT_TRUE(body.contains("x_new"));
    }
  }
  EXPECT_EQ(sent(hello(chat, "'user':'me'"), Flavour::vllm).at("user"), "me");
}

TEST(UpstreamRequest, APaidServerGetsAllOfReasoningButItsMode) {
  const std::string fields = "'reasoning':{'effort':'low','mode':'pro','Mode':'pro','x':1}";
  const Request request = hello(chat, fields);
  EXPECT_EQ(sent(request, Flavour::other, true).at("reasoning"), tree("{'effort':'low','x':1}"));
  EXPECT_EQ(sent(hello(messages, fields), Flavour::anthropic, true).at("reasoning"),
            tree("{'effort':'low','x':1}"));
  EXPECT_EQ(sent(request, Flavour::other).at("reasoning").at("mode"), "pro");
}

TEST(UpstreamRequest, ItAsksForACacheOnlyIfAMarkLeaves) {
  const auto asks = [](const Request& request) {
    return UpstreamRequest(request, {.paid = true}).asks_for_cache();
  };
  EXPECT_TRUE(asks(hello(chat, "'cache_control':{'type':'ephemeral','ttl':'1h'}")));
  EXPECT_TRUE(asks(hello(chat, "'prompt_cache_options':{'ttl':'30m'}")));
  EXPECT_TRUE(
      asks(hello(chat, "'tools':[{'function':{'name':'f'},'cache_control':{'ttl':'5m'}}]")));
  EXPECT_TRUE(asks(parse(chat, R"({'messages':[{'role':'user','images':[],'content':[
      {'type':'text','text':'a','prompt_cache_breakpoint':{'mode':'explicit'}}]}]})")));
  EXPECT_FALSE(asks(hello(chat, "'cache_control':null,'prompt_cache_key':'cache_control'")));
  EXPECT_FALSE(asks(hello(chat, "'extra_body':{'cache_control':{'ttl':'12h'}}")));
  EXPECT_FALSE(asks(hello(messages, "'cache_control':{'ttl':'12h'}")));  // which is translated
  EXPECT_FALSE(asks(hello(chat, R"('tools':[{'function':{'name':'f',
      'parameters':{'properties':{'cache_control':{'ttl':'12h'}}}}}])")));
  EXPECT_FALSE(asks(parse(chat, R"({'messages':[{'role':'assistant','tool_calls':[{'id':'a',
      'function':{'name':'f','arguments':{'cache_control':{'ttl':300}}}}]},
      {'role':'tool','tool_call_id':'a','content':'b'}]})")));
  const Request examples = hello(messages, R"('tools':[{'name':'f','input_schema':{},
      'input_examples':[{'cache_control':{'ttl':300}}]}])");
  EXPECT_FALSE(obstacle(examples, {Flavour::anthropic, "", true}));
}

TEST(UpstreamRequest, AMemberWhoseKeyComesAgainDoesNotLeave) {
  const std::string part = R"({'type':'file','text':'hidden','t\u0065xt':'hi','type':'text'})";
  const std::string body =
      "{'x':{'a':{'b':'hidden','b':1},'a':2},'x':{'y':'hidden','y':'hidden','y':3},"
      "'messages':[{'role':'user','content':[" +
      part + "]}]}";
  for (const auto& [dialect, flavour] :
       {std::pair(&chat, Flavour::other), std::pair(&messages, Flavour::anthropic)}) {
    const std::string text = UpstreamRequest(parse(*dialect, body), {flavour}).body(7);
    EXPECT_THAT(text, testing::AllOf(Not(HasSubstr("hidden")), Not(HasSubstr("file"))));
    EXPECT_EQ(json::parse(text).at("x"), tree("{'y':3}"));
    EXPECT_EQ(json::parse(text).at("messages"), tree(body).at("messages"));
  }
}

TEST(UpstreamRequest, MergedSystemMessagesKeepTheirUnknownFields) {
  const auto merged = [](const std::string& first, const std::string& second) {
    const Request request = parse(
        chat, "{'messages':[{'role':'system'," + first + "},{'role':'developer'," + second + "}]}");
    return sent(request, Flavour::other).at("messages");
  };
  EXPECT_EQ(merged("'content':'a','x':1", "'content':[{'type':'text','text':'b'}],'x':1,'y':2"),
            tree(R"([{'role':'system','content':'a\n\nb','x':1,'y':2}])"));
  EXPECT_EQ(merged("'content':'a'", "'content':[{'type':'text','text':'b','cache_control':{}}]"),
            tree(R"([{'role':'system','content':[{'type':'text','text':'a'},
                    {'type':'text','text':'\n\nb','cache_control':{}}]}])"));
}

TEST(UpstreamRequest, AnEffortGoesUnderTheNameThatTheModelKnows) {
  const std::tuple<Upstream, std::string, std::string> cases[] = {
      {{Flavour::deepseek}, "minimal", "low"},
      {{Flavour::deepseek}, "medium", "high"},
      {{Flavour::deepseek}, "xhigh", "high"},
      {{Flavour::deepseek}, "max", "max"},
      {{Flavour::vllm, "Qwen/Qwen3.8-27B"}, "high", "xhigh"},
      {{Flavour::llama_cpp, "gpt-oss-20b.gguf"}, "max", "high"},
  };
  for (const auto& [upstream, asked, expected] : cases) {
    const UpstreamRequest written(hello(chat, "'reasoning_effort':'" + asked + "'"), upstream);
    EXPECT_EQ(json::parse(written.content()).at("reasoning_effort").as_string(), expected);
  }
  const json::object forced = sent(
      hello(chat, "'tools':[{'function':{'name':'f'}}],'tool_choice':'required','think':'high'"),
      Flavour::deepseek);
  EXPECT_EQ(forced.at("thinking").at("type"), "disabled");
  EXPECT_FALSE(forced.contains("reasoning_effort"));
}

TEST(UpstreamRequest, EachGenerationOfClaudeGetsTheSettingsThatItAccepts) {
  const Request budgeted = hello(messages, "'thinking':{'type':'enabled','budget_tokens':3000}");
  const Request adaptive =
      hello(messages, "'thinking':{'type':'adaptive'},'output_config':{'effort':'xhigh'}");
  const Request off = hello(chat, "'reasoning_effort':'none'");
  const Request sampled = hello(chat, "'temperature':1.5,'top_p':0.5,'top_k':5");
  const std::tuple<Request, std::string, std::string> cases[] = {
      {budgeted, "claude-sonnet-4-20250514",
       "{'thinking':{'type':'enabled','budget_tokens':3000}}"},
      {budgeted, "claude-opus-4-7", "{'thinking':{'type':'adaptive'}}"},
      {adaptive, "claude-haiku-4-5-20251001",
       "{'thinking':{'type':'enabled','budget_tokens':22500}}"},
      {adaptive, "anthropic/claude-opus-4.6",
       "{'thinking':{'type':'adaptive'},'output_config':{'effort':'high'}}"},
      {adaptive, "claude-opus-5",
       "{'thinking':{'type':'adaptive'},'output_config':{'effort':'xhigh'}}"},
      {hello(messages,
             "'thinking':{'type':'adaptive'},'tool_choice':{'type':'any'},'tools':[{'name':'f','"
             "input_schema':{}}]"),
       "claude-haiku-4-5",
       "{'tool_choice':{'type':'any'},'tools':[{'name':'f','input_schema':{}}]}"},
      {off, "claude-haiku-5-5", "{'thinking':{'type':'disabled'}}"},
      {off, "claude-sonnet-5-5", "{'output_config':{'effort':'low'}}"},
      {off, "claude-fable-5", "{'output_config':{'effort':'low'}}"},
      {sampled, "deepseek-flash", "{'temperature':1.5,'top_p':0.5,'top_k':5}"},
      {sampled, "claude-haiku-4-5", "{'temperature':1.0,'top_k':5}"},
      {sampled, "claude-sonnet-5", "{}"},
      {hello(messages, "'temperature':0"), "claude-sonnet-5", "{}"},
      {hello(chat, "'temperature':0,'think':true"), "claude-opus-4-6",
       "{'thinking':{'type':'adaptive'}}"},
  };
  for (const auto& [request, model, expected] : cases) {
    EXPECT_EQ(settings(request, model), tree(expected)) << model;
  }
}

TEST(UpstreamRequest, ALimitTooLowForThinkingAlsoDropsTheEditThatNeedsIt) {
  const Request request = hello(messages, R"('thinking':{'type':'enabled','budget_tokens':3000},
      'context_management':{'edits':[{'type':'clear_thinking_1'}]})");
  EXPECT_TRUE(settings(request, "big").contains("context_management"));
  EXPECT_EQ(settings(request, "big", 1024), tree("{}"));
}

TEST(UpstreamRequest, WhatAServerCannotGiveIsAnObstacle) {
  const std::string forced = "'tools':[{'function':{'name':'f'}}],'tool_choice':'required'";
  const std::pair<Request, Upstream> cases[] = {
      {parse(openai::completions, "{'prompt':[1]}"), {.paid = true}},
      {parse(openai::completions, "{'prompt':'a'}"), {Flavour::anthropic}},
      {hello(chat, "'logit_bias':{'1':1}"), {.paid = true}},
      {hello(chat, "'provider':{}"), {.paid = true}},
      {hello(messages, "'provider':{}"), {Flavour::anthropic, "", true}},
      {hello(responses, "'provider':{}"), {.paid = true}},
      {hello(chat, "'prompt_cache_options':{'ttl':'12h'}"), {.paid = true}},
      {parse(chat, R"({'messages':[{'role':'user','content':[{'type':'text','text':'a',
          'prompt_cache_breakpoint':{'mode':'explicit','ttl':'12h'}}]}]})"),
       {.paid = true}},
      {parse(chat, "{'messages':[{'role':'assistant','images':[{'image_url':{'url':'u'}}]}]}"),
       {.paid = true}},
      {parse(messages, R"({'messages':[{'role':'assistant','content':[{'type':'compaction',
          'tool_changes':[{'type':'tool_addition','tool':{'type':'tool_definition',
          'definition':{'type':'web_search_20250305'}}}]}]},{'role':'user','content':'a'}]})"),
       {Flavour::anthropic, "", true}},
      {hello(chat, forced), {Flavour::ollama}},
      {hello(chat, forced), {Flavour::anthropic, "claude-sonnet-5-5"}},
      {hello(chat, "'n':2"), {Flavour::deepseek}},
      {hello(chat, "'stop':['a','b','c','d','e']"), {Flavour::openai}},
      {parse(messages,
             R"({'messages':[{'role':'assistant','content':[{'type':'web_fetch_tool_result',
          'content':{'content':{'type':'document','source':{'type':'url','url':'u'}}}}]}]})"),
       {Flavour::anthropic, "", true}},
      {parse(messages, "{'messages':[{'role':'assistant','content':'a'}]}"),
       {Flavour::anthropic, "claude-haiku-5-5"}},
      {hello(chat, "'n':2"), {Flavour::anthropic}},
      {hello(chat, "'response_format':{'type':'json_object'}"), {Flavour::anthropic}},
      {hello(messages, "'inference_geo':'us'"), {Flavour::anthropic, "", true}},
      {parse(messages, "{'messages':[{'role':'assistant','content':'a'}]}"), {Flavour::openai}},
  };
  for (const auto& entry : cases) {
    EXPECT_EQ(error_of([&] { UpstreamRequest(entry.first, entry.second).path(); }).status, 400);
    EXPECT_FALSE(obstacle(entry.first, {Flavour::vllm}));
  }
}

TEST(UpstreamRequest, AnAgentsHistoryBecomesOneThatATemplateRenders) {
  const Request request = parse(responses, R"({'instructions':'a','x_new':1,'input':[
      {'role':'developer','content':'b'},{'role':'user','content':'c'},
      {'type':'reasoning','summary':[{'text':'R'}]},
      {'type':'function_call','call_id':'1','name':'f','arguments':'[1'},
      {'type':'function_call_output','call_id':'1','output':[{'type':'input_image','image_url':'u'}]},
      {'role':'developer','content':'late'}],'reasoning':{'effort':'minimal'},
      'tools':[{'type':'function','name':'f'},{'type':'function','name':'g','parameters':{}}],
      'tool_choice':{'type':'function','name':'g'}})");
  EXPECT_EQ(sent(request, Flavour::llama_cpp), tree(R"({'model':'big','max_tokens':7,'messages':[
      {'role':'system','content':'a\n\nb'},{'role':'user','content':'c'},
      {'role':'assistant','content':'','reasoning_content':'R','tool_calls':[{'id':'1',
       'type':'function','function':{'name':'f','arguments':'{\'arguments\':\'[1\'}'}}]},
      {'role':'tool','content':'','tool_call_id':'1'},
      {'role':'user','content':[{'type':'text','text':'Images from the tool call 1:'},
                                {'type':'image_url','image_url':{'url':'u'}}]},
      {'role':'user','content':'late'}],
      'tools':[{'type':'function','function':{'name':'g','parameters':{}}}],
      'tool_choice':'required','reasoning_effort':'low',
      'chat_template_kwargs':{'enable_thinking':true},
      'stream':true,'stream_options':{'include_usage':true}})"));
  const json::object for_openai = sent(request, Flavour::openai);
  EXPECT_EQ(for_openai.at("tool_choice"), tree("{'type':'function','function':{'name':'g'}}"));
  EXPECT_EQ(for_openai.at("messages").as_array().back().at("role"), "system");
}

TEST(UpstreamRequest, ReasoningGoesInTheFieldsThatEachServerReads) {
  const Request request = parse(chat, R"({'think':false,'messages':[
      {'role':'assistant','content':'a','reasoning_content':'R'},
      {'role':'assistant','tool_calls':[{'function':{'name':'f'}}]}]})");
  const auto message = [&](Flavour flavour, int index) {
    return sent(request, flavour).at("messages").at(index);
  };
  EXPECT_EQ(message(Flavour::ollama, 0),
            tree("{'role':'assistant','content':'a','reasoning':'R'}"));
  EXPECT_EQ(message(Flavour::vllm, 0).at("reasoning"), "R");
  EXPECT_EQ(message(Flavour::sglang, 0).at("reasoning_content"), "R");
  EXPECT_EQ(message(Flavour::openai, 0), tree("{'role':'assistant','content':'a'}"));
  EXPECT_EQ(message(Flavour::deepseek, 1).at("reasoning_content"), "");
  EXPECT_EQ(sent(request, Flavour::ollama).at("reasoning_effort"), "none");
  EXPECT_EQ(sent(request, Flavour::deepseek).at("thinking").at("type"), "disabled");
  EXPECT_EQ(sent(request, Flavour::ninfer).at("chat_template_kwargs").at("enable_thinking"), false);
  EXPECT_EQ(sent(request, Flavour::other).at("think"), false);
  EXPECT_FALSE(
      sent(hello(chat, "'reasoning_effort':'high'"), Flavour::ninfer).contains("reasoning_effort"));
}

TEST(UpstreamRequest, AChatBecomesAMessagesRequest) {
  const Request request = parse(chat, R"({'x_new':1,'stop':'S','reasoning_effort':'minimal',
      'messages':[{'role':'system','content':'a'},
      {'role':'user','content':[{'type':'image_url','image_url':{'url':'data:image/png;base64,AA'}}]},
      {'role':'assistant','content':'\n','reasoning':'R',
       'tool_calls':[{'id':'f:0','function':{'name':'f','arguments':'{\'a\':1}'}}]},
      {'role':'tool','tool_call_id':'f:0','content':'4'},{'role':'user','content':'b'}],
      'tools':[{'function':{'name':'f'}}],'parallel_tool_calls':false,
      'response_format':{'type':'json_schema','json_schema':{'schema':{'type':'object'}}}})");
  EXPECT_EQ(sent(request, Flavour::anthropic), tree(R"({'model':'big','max_tokens':7,'stream':true,
      'system':[{'type':'text','text':'a'}],'messages':[
      {'role':'user','content':[{'type':'image',
                                 'source':{'type':'base64','media_type':'image/png','data':'AA'}}]},
      {'role':'assistant','content':[{'type':'tool_use','id':'f-3a0','name':'f','input':{'a':1}}]},
      {'role':'user','content':[
        {'type':'tool_result','tool_use_id':'f-3a0','content':[{'type':'text','text':'4'}]},
        {'type':'text','text':'b'}]}],
      'tools':[{'name':'f','input_schema':{'type':'object'}}],
      'tool_choice':{'type':'auto','disable_parallel_tool_use':true},
      'stop_sequences':['S'],'thinking':{'type':'adaptive'},
      'output_config':{'effort':'low','format':{'type':'json_schema','schema':{'type':'object'}}}})"));
}

TEST(UpstreamRequest, AnthropicGetsBackOnlyTheThinkingThatItSigned) {
  const auto history = [](const std::string& signature) {
    return parse(messages,
                 R"({'thinking':{'type':'enabled','budget_tokens':3000,'display':'omitted'},
        'messages':[{'role':'assistant','content':[{'type':'thinking','thinking':'old'}]},
        {'role':'assistant','content':[{'type':'thinking','thinking':'R','signature':')" +
                     signature + R"('},{'type':'text','text':'t'},
        {'type':'tool_use','id':'c','name':'f','input':{}}]},{'role':'user','content':'u'}]})");
  };
  const json::object local = sent(history("headgate"), Flavour::anthropic, true, 4000);
  EXPECT_EQ(local.at("messages"),
            tree(R"([{'role':'assistant','content':[{'type':'text','text':'t'},
      {'type':'tool_use','id':'c','name':'f','input':{}}]},{'role':'user','content':'u'}])"));
  EXPECT_TRUE(local.contains("thinking"));  // Anthropic itself turns it off for such a turn

  const auto own = [&](std::int32_t limit) {
    return sent(history("EqQB"), Flavour::anthropic, true, limit);
  };
  EXPECT_EQ(own(4000).at("messages").at(0).at("content").at(0),
            tree("{'type':'thinking','thinking':'R','signature':'EqQB'}"));
  EXPECT_EQ(own(4000).at("thinking"),
            tree("{'type':'enabled','budget_tokens':3000,'display':'omitted'}"));
  EXPECT_EQ(own(2000).at("thinking").at("budget_tokens"), 1500);
  EXPECT_FALSE(own(1024).contains("thinking"));
}

TEST(UpstreamRequest, OnlyAnthropicsTwoHeadersTravel) {
  const std::string body = requote("{'messages':[{'role':'user','content':'hi'}]}");
  const Request request = messages.parse(
      body, {{"Anthropic-Beta", "a-1"}, {"anthropic-beta", "b"}, {"x-api-key", "mine"}});
  const auto headers = [&](Flavour flavour, const char* key) {
    std::string text;
    http::write_headers(text, UpstreamRequest(request, {flavour}).headers(key));
    return text.substr(text.find("stream\r\n") + 8);
  };
  EXPECT_EQ(headers(Flavour::anthropic, "k"),
            "anthropic-version: 2023-06-01\r\nanthropic-beta: a-1,b\r\nx-api-key: k\r\n");
  EXPECT_EQ(headers(Flavour::vllm, "k"), "Authorization: Bearer k\r\n");
  EXPECT_EQ(headers(Flavour::vllm, ""), "");
  EXPECT_EQ(error_of([&] { messages.parse(body, {{"anthropic-beta", "Secret!"}}); }).status, 400);
}

TEST(UpstreamRequest, HeadersAreScreenedAndBuyNoDearerContext) {
  const Request request =
      messages.parse(requote("{'headers':{},'messages':[{'role':'user','content':'hi'}]}"),
                     {{"anthropic-beta", "a, context-1m-2025-08-07,confidential"}});
  const UpstreamRequest written(request, {Flavour::anthropic, "big", true});
  EXPECT_EQ(http::find_header(written.headers(""), "anthropic-beta"), "a,confidential");
  EXPECT_EQ(json::parse(written.content()).at("headers").at("anthropic-beta"), "a,confidential");
  EXPECT_EQ(settings(request, "big"), tree("{}"));
}

TEST(UpstreamRequest, ChangesOfToolsAndSettingsInAConversationAreAccepted) {
  const Request request = parse(messages, R"({'messages':[{'role':'user','content':'hi'},
      {'role':'system','output_config':{'effort':'low'}},{'role':'system','content':[
      {'type':'tool_addition','tool':{'type':'tool_reference','name':'f'}},
      {'type':'tool_removal','tool':{'type':'tool_reference','name':'g'}}]}]})");
  EXPECT_EQ(sent(request, Flavour::vllm).at("messages"), tree(R"([{'role':'user','content':'hi'},
      {'role':'user','content':'The tool f is now available.\nThe tool g is no longer available.\n'}])"));
  EXPECT_EQ(sent(request, Flavour::anthropic).at("messages").as_array().size(), 3U);
  EXPECT_EQ(error_of([] {
              parse(messages, "{'messages':[{'role':'system','output_config':{}}]}");
            }).status,
            400);
}

TEST(UpstreamReply, AnEmptySpellingOfReasoningDoesNotHideTheOther) {
  const std::string both = "'reasoning_content':'','reasoning':'R'";
  EXPECT_TRUE(
      decode(hello(chat), Flavour::other, {"{'choices':[{'delta':{" + both + "}}]}"}).events ==
      (std::vector<Event>{{0, Text{Channel::reasoning, "R"}}}));
  EXPECT_EQ(parse(chat, "{'messages':[{'role':'assistant'," + both + "}]}")
                .conversation()
                ->messages[0]
                .reasoning,
            "R");
}

TEST(UpstreamReply, UnknownEventsReachOnlyAMessagesStream) {
  const std::vector<std::string> chunks{
      "{'type':'message_start','message':{'usage':{'input_tokens':1}}}",
      "{'type':'notice',\n'n':1}", "{'type':'notice','n':2}",
      "{'type':'message_delta','delta':{'stop_reason':'end_turn'},'usage':{'output_tokens':1}}",
      "{'type':'notice','n':3}"};
  const auto relay = std::bind_front(relayed, Flavour::anthropic, chunks);
  const json::array stream = stream_data(relay(messages, "'stream':true"));
  ASSERT_EQ(stream.size(), 6U);
  for (const int index : {1, 2, 4}) {
    EXPECT_EQ(stream[index], tree(chunks[index]));
  }
  EXPECT_THAT(relay(messages, ""), Not(HasSubstr("notice")));
  EXPECT_THAT(relay(chat, "'stream':true"), Not(HasSubstr("notice")));
}

TEST(UpstreamReply, CallsThatShareAnIndexStayApart) {
  const auto chunk = [](const std::string& call) {
    return "{'choices':[{'delta':{'tool_calls':[" + call + "]}}]}";
  };
  const Decoded decoded =
      decode(hello(chat), Flavour::other,
             {chunk("{'index':0,'id':'a','function':{'name':'f'}}"),
              chunk("{'index':0,'id':'b','function':{'name':'g'}}"),
              chunk("{'index':0,'function':{'name':'g','arguments':'1'}}"), "[DONE]"});
  EXPECT_TRUE(decoded.events == (std::vector<Event>{{0, CallPiece{0, "a", "f", ""}},
                                                    {0, CallPiece{1, "b", "g", ""}},
                                                    {0, CallPiece{1, "", "", "1"}}}));
  EXPECT_FALSE(decoded.complete);
}

TEST(UpstreamReply, ACountHoldsUntilMoreOutputComes) {
  const auto usage = [](const std::vector<std::string>& chunks) {
    return decode(hello(responses), Flavour::other, chunks).usage;
  };
  const std::string count =
      "{'usage':{'prompt_tokens':9,'completion_tokens':2,'prompt_cache_hit_tokens':4}}";
  EXPECT_EQ(usage({count}), (Usage{9, 4, 2}));
  EXPECT_EQ(usage({count, "{'choices':[{'delta':{'content':'more'}}]}"}), std::nullopt);
  EXPECT_EQ(usage({"{'usage':{'prompt_tokens':0,'completion_tokens':0}}"}), std::nullopt);
  EXPECT_EQ(usage({"{'usage':{'prompt_tokens':10,'completion_tokens':2,'total_tokens':5012}}"}),
            (Usage{10, 0, 5002}));
}

TEST(UpstreamReply, UnknownFieldsOfAChatReachOnlyAChatClient) {
  const std::vector<std::string> chunks{
      "{'id':'theirs','x':1,'choices':[{'delta':{'role':'assistant','notes':[1],'say':'a'}}]}",
      "{'choices':[{'y':2,'delta':{'notes':[2],'say':'b','tool_calls':[{'id':'c','z':3,"
      "'function':{'name':'f','arguments':'{}'}}]},'finish_reason':'stop'}]}",
      "{'timings':{'cache_n':4},'choices':[],'usage':{'prompt_tokens':9,'completion_tokens':2,"
      "'cost':0.5,'prompt_tokens_details':{'audio_tokens':1}}}"};
  const auto relay = std::bind_front(relayed, Flavour::other, chunks);
  json::object whole = json::parse(relay(chat, "")).as_object();
  whole.erase("id");
  whole.erase("created");
  EXPECT_EQ(whole, tree(R"({'object':'chat.completion','model':'m','x':1,'timings':{'cache_n':4},
      'choices':[{'index':0,'y':2,'logprobs':null,'finish_reason':'tool_calls','message':{
        'role':'assistant','content':null,'refusal':null,'notes':[1,2],'say':'ab','tool_calls':[
          {'id':'c','type':'function','z':3,'function':{'name':'f','arguments':'{}'}}]}}],
      'usage':{'prompt_tokens':9,'completion_tokens':2,'total_tokens':11,'cost':0.5,
        'prompt_tokens_details':{'cached_tokens':4,'audio_tokens':1},
        'completion_tokens_details':{'reasoning_tokens':0}}})"));
  const json::array stream =
      stream_data(relay(chat, "'stream':true,'stream_options':{'include_usage':true}"));
  EXPECT_EQ(stream.front().at("choices").at(0).at("delta").at("notes"), tree("[1,2]"));
  EXPECT_EQ(stream.back().at("timings").at("cache_n"), 4);
  EXPECT_THAT(relay(messages, ""), Not(HasSubstr("cost")));
}

TEST(UpstreamReply, AnthropicsBlocksReachAMessagesClientAsTheyWereWritten) {
  const std::string counts =
      "'input_tokens':10,'cache_read_input_tokens':900,'cache_creation_input_tokens':90";
  const auto start = [](int index, const std::string& block) {
    return "{'type':'content_block_start','index':" + std::to_string(index) +
           ",'content_block':" + block + "}";
  };
  const auto delta = [](int index, const std::string& piece) {
    return "{'type':'content_block_delta','index':" + std::to_string(index) + ",'delta':" + piece +
           "}";
  };
  const std::vector<std::string> chunks{
      "{'type':'message_start','message':{'x':1,'usage':{" + counts + ",'output_tokens':1}}}",
      start(0, "{'type':'thinking','thinking':'','signature':''}"),
      delta(0, "{'type':'thinking_delta','thinking':'R'}"),
      delta(0, "{'type':'signature_delta','signature':'EqQB'}"),
      "{'type':'ping'}",
      start(1, "{'type':'server_tool_use','input':{}}"),
      delta(1, "{'type':'input_json_delta','partial_json':'{\\'q\\':1}'}"),
      start(2, "{'type':'text','text':'','citations':null}"),
      delta(2, "{'type':'citations_delta','citation':{'n':1}}"),
      delta(2, "{'type':'text_delta','text':'hi'}"),
      "{'type':'message_delta','delta':{'stop_reason':'pause_turn'},'usage':{" + counts +
          ",'output_tokens':5,'speed':'standard'}}"};
  const auto relay = std::bind_front(relayed, Flavour::anthropic, chunks);
  json::object whole = json::parse(relay(messages, "")).as_object();
  whole.erase("id");
  EXPECT_EQ(whole, tree(R"({'type':'message','role':'assistant','model':'m','x':1,'content':[
      {'type':'thinking','thinking':'R','signature':'EqQB'},
      {'type':'server_tool_use','input':{'q':1}},{'type':'text','text':'hi','citations':[{'n':1}]}],
      'stop_reason':'pause_turn','stop_sequence':null,
      'usage':{'output_tokens':5,'speed':'standard',)" +
                        counts + "}}"));
  const json::array stream = stream_data(relay(messages, "'stream':true"));
  ASSERT_EQ(stream.size(), 14U);
  EXPECT_EQ(stream[3], tree(chunks[3]));
  EXPECT_EQ(stream[4], tree("{'type':'content_block_stop','index':0}"));

  const json::value as_chat = json::parse(relay(chat, ""));
  EXPECT_EQ(as_chat.at("choices").at(0).at("message"),
            tree("{'role':'assistant','content':'hi','refusal':null,'reasoning_content':'R'}"));
  EXPECT_EQ(as_chat.at("usage").at("prompt_tokens"), 1000);
  EXPECT_EQ(as_chat.at("usage").at("prompt_tokens_details").at("cached_tokens"), 900);
}

TEST(UpstreamReply, AFailureNeverPassesForAnAnswer) {
  const std::tuple<Flavour, std::string, int, std::string> cases[] = {
      {Flavour::other, "{'error':{'message':'overloaded'}}", 502, "overloaded"},
      {Flavour::sglang, "{'object':'error','message':'bad','code':400}", 400, "bad"},
      {Flavour::other, "{'choices':[{'finish_reason':'insufficient_system_resource'}]}", 502,
       "not whole"},
      {Flavour::other, "{'choices':[{'index':1}]}", 502, "choices[0].index"},
      {Flavour::other, "<html>", 502, "not valid JSON"},
      {Flavour::anthropic, "{'type':'error','error':{'type':'overloaded_error','message':'full'}}",
       502, "full"},
      {Flavour::anthropic, "{'type':'content_block_delta','index':0,'delta':{}}", 502, "index"},
  };
  for (const auto& entry : cases) {
    const Error error =
        error_of([&] { decode(hello(chat), std::get<0>(entry), {std::get<1>(entry)}); });
    EXPECT_EQ(error.status, std::get<2>(entry));
    EXPECT_THAT(error.what(), HasSubstr(std::get<3>(entry)));
    EXPECT_TRUE(error.relayed);
  }
  std::vector<Event> events;
  const auto decoder = upstream_decoder(hello(chat), Flavour::other);
  EXPECT_EQ(error_of([&] { decoder->decode_whole("{}", events); }).status, 502);
}

TEST(UpstreamError, FindsTheMessageInEachShape) {
  for (const char* body : {"{'error':{'message':'no','code':400}}", "{'error':'no'}",
                           "{'object':'error','message':'no'}", "{'detail':'no'}"}) {
    const Error error = upstream_error(400, requote(body));
    EXPECT_STREQ(error.what(), "no");
    EXPECT_FALSE(error.overflow);
  }
  EXPECT_EQ(upstream_error(422, "<html>").status, 422);
}

TEST(UpstreamError, OverflowIsKnownInEachServersWords) {
  const std::string limit = "This model's maximum context length is 4096 tokens. However, ";
  const std::string wordings[] = {
      limit + "your messages resulted in 5000 tokens.",
      limit + "you requested 9 output tokens and your prompt contains at least 5000 input tokens",
      limit + "your request has 5000 input tokens. Please reduce the length of the messages.",
      limit + "you requested 5009 tokens (5000 in the messages, 9 in the completion).",
      ("You passed 5000 input tokens and requested 9 output tokens. However, the model's context "
       "length is only 4096 tokens"),
      "The input token count (5000) exceeds the maximum number of tokens allowed (4096).",
      "This model's maximum prompt length is 4096 but the request contains 5000 tokens.",
      "The input (5000 tokens) is longer than the model's context length (4096 tokens).",
      ("Requested token count exceeds the model's maximum context length of 4096 tokens. You "
       "requested a total of 5009 tokens: 5000 tokens from the input messages and 9 tokens"),
      "request (5000 tokens) exceeds the available context size (4096 tokens)",
      "prompt is too long: 5000 tokens > 4096 maximum",
      "input length and `max_tokens` exceed context limit: 5000 + 9 > 4096",
      R"(long","type":"exceed_context_size_error","n_prompt_tokens":5000,"n_ctx":4096,"x":")",
  };
  for (const std::string& wording : wordings) {
    const Error error = upstream_error(500, R"({"error":{"message":")" + wording + "\"}}");
    EXPECT_EQ(std::tuple(error.status, error.code), std::tuple(400, "context_length_exceeded"));
    EXPECT_THAT(messages.error_body(error), HasSubstr("long: 5000 tokens > 4096 maximum"));
  }
  EXPECT_THAT(
      messages.error_body(upstream_error(
          400, requote("{'error':{'code':'context_length_exceeded','message':'no room'}}"))),
      HasSubstr("prompt is too long: no room"));
}

}  // namespace
}  // namespace headgate::api
