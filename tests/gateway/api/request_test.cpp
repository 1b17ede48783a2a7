#include <boost/json/serialize.hpp>

#include <random>

#include "gateway/api/json.h"
#include "gateway/api/json_writer.h"
#include "tests/gateway/api/support.h"

namespace headgate::api {
namespace {

using testing::HasSubstr;
using Mode = ToolChoice::Mode;

// A line for each message.
std::string outline(const Request& request) {
  std::string text;
  for (const Message& message : request.conversation()->messages) {
    text += "suat"[static_cast<int>(message.role)];
    text += message.tool_call_id ? "#" + *message.tool_call_id : "";
    text += message.reasoning ? "(" + *message.reasoning + ")" : "";
    text += ":" + message.content;
    for (const Image& image : message.images) {
      text += "@" + std::to_string(image.offset) + "=" + image.url;
    }
    for (const ToolCall& call : message.calls) {
      text += " " + call.id + "=" + call.name + call.arguments;
    }
    text += "\n";
  }
  return text;
}

// The code and the field of the refusal.
std::string refusal(const std::function<void()>& work) {
  const Error error = error_of(work);
  EXPECT_THAT(error.what(), HasSubstr(error.param));
  return error.code + " " + error.param;
}

TEST(Requests, OneToolLoopIsTheSameConversationInEachApi) {
  const std::string expected =
      "s:a\ns:b\nu:see it@4=data:image/png;base64,AA\na(R): c=f{\"z\":1,\"a\":2}\nt#c:42\ns:late\n";
  const std::string tool = R"([{"type":"function","function":{"name":"f","description":"d",)"
                           R"("parameters":{"properties":{"why":{},"answer":{}}},"strict":true}}])";
  const std::string schema = "{'properties':{'why':{},'answer':{}}}";
  const Request requests[] = {
      parse(chat,
            R"({'messages':[{'role':'developer','content':'a'},{'role':'system','content':'b'},
        {'role':'user','content':[{'type':'text','text':'see '},
          {'type':'image_url','image_url':{'url':'data:image/png;base64,AA'}},
          {'type':'text','text':'it'}]},
        {'role':'assistant','content':null,'reasoning':'R',
         'tool_calls':[{'id':'c','function':{'name':'f','arguments':'{\'z\':1,\'a\':2}'}}]},
        {'role':'tool','tool_call_id':'c','content':[{'type':'text','text':'4'},
                                                     {'type':'text','text':'2'}]},
        {'role':'developer','content':'late'}],'max_tokens':9,'max_completion_tokens':5,
        'tools':[{'type':'function','function':{'name':'f','description':'d','parameters':)" +
                schema + ",'strict':true}}]}"),
      parse(responses, R"({'instructions':'a','input':[{'role':'developer','content':'b'},
        {'type':'message','role':'user','content':[{'type':'input_text','text':'see '},
          {'type':'input_image','image_url':'data:image/png;base64,AA'},
          {'type':'input_text','text':'it'}]},
        {'type':'reasoning','summary':[],'content':[{'type':'reasoning_text','text':'R'}]},
        {'type':'web_search_call','status':'completed'},
        {'type':'function_call','call_id':'c','name':'f','arguments':'{\'z\':1,\'a\':2}'},
        {'type':'function_call_output','call_id':'c','output':[{'type':'input_text','text':'4'},
                                                               {'type':'input_text','text':'2'}]},
        {'role':'developer','content':'late'}],'max_output_tokens':5,
        'tools':[{'type':'web_search'},{'type':'function','name':'f','description':'d',
                  'strict':true,'parameters':)" +
                           schema + "}]}"),
      parse(messages, R"({'system':[{'type':'text','text':'x-anthropic-billing-header: cch=1;'},
                                    {'type':'text','text':'a'},{'type':'text','text':'b'}],
        'messages':[{'role':'user','content':[{'type':'text','text':'see '},
          {'type':'image','source':{'type':'base64','media_type':'image/png','data':'AA'}},
          {'type':'text','text':'it'}]},
        {'role':'assistant','content':[{'type':'thinking','thinking':'R','signature':'s'},
          {'type':'redacted_thinking','data':'x'},
          {'type':'tool_use','id':'c','name':'f','input':{'z':1,'a':2}}]},
        {'role':'user','content':[{'type':'tool_result','tool_use_id':'c',
          'content':[{'type':'text','text':'4'},{'type':'text','text':'2'}]}]},
        {'role':'system','content':'late'}],'max_tokens':5,
        'tools':[{'type':'web_search_20250305','name':'web_search'},
                 {'name':'f','description':'d','strict':true,'input_schema':)" +
                          schema + "}]}"),
  };
  for (const Request& request : requests) {
    EXPECT_EQ(outline(request), expected);
    EXPECT_EQ(json::serialize(request.conversation()->tools), tool);
    EXPECT_EQ(request.max_tokens, 5);
    EXPECT_TRUE(request.has_images());
  }
}

TEST(Requests, CallsStayWhateverTheContent) {
  for (const std::string content : {"'content':null,", "'content':'',", ""}) {
    EXPECT_EQ(outline(parse(chat, "{'messages':[{'role':'assistant'," + content +
                                      "'tool_calls':[{'id':'c','function':{'name':'f'}}]}]}")),
              "a: c=f\n");
  }
}

TEST(Requests, AHugeLimitIsAccepted) {
  EXPECT_EQ(hello(chat, "'max_tokens':1e12").max_tokens, 2147483647);
  EXPECT_EQ(hello(chat, "'max_tokens':null").max_tokens, std::nullopt);
}

TEST(Requests, EveryToolChoiceIsRead) {
  const std::string chat_tools = "'tools':[{'function':{'name':'f'}},{'function':{'name':'g'}}]";
  const std::string flat = "'tools':[{'type':'function','name':'f'},{'type':'custom','name':'g'}]";
  const std::string own = "'tools':[{'name':'f','input_schema':{}},{'name':'g','input_schema':{}}]";
  const std::tuple<const Dialect*, std::string, std::string, Mode, std::size_t> cases[] = {
      {&chat, chat_tools, "'none'", Mode::none, 0},
      {&chat, chat_tools, "'required'", Mode::required, 0},
      {&chat, chat_tools, "{'type':'function','function':{'name':'g'}}", Mode::required, 1},
      {&chat, chat_tools,
       "{'type':'allowed_tools','allowed_tools':{'mode':'auto','tools':[{'function':{'name':'g'}}]}"
       "}",
       Mode::automatic, 1},
      {&responses, flat, "'auto'", Mode::automatic, 0},
      {&responses, flat, "{'type':'custom','name':'g'}", Mode::required, 1},
      {&responses, flat,
       "{'type':'allowed_tools','mode':'required','tools':[{'type':'custom','name':'g'}]}",
       Mode::required, 1},
      {&messages, own, "{'type':'none'}", Mode::none, 0},
      {&messages, own, "{'type':'any'}", Mode::required, 0},
      {&messages, own, "{'type':'tool','name':'g'}", Mode::required, 1},
  };
  for (const auto& [dialect, tools, choice, mode, named] : cases) {
    const Request request = hello(*dialect, std::string(tools).append(",'tool_choice':" + choice));
    EXPECT_EQ(request.conversation()->tools.size(), 2U) << choice;
    EXPECT_EQ(request.conversation()->tool_choice.mode, mode) << choice;
    EXPECT_EQ(request.conversation()->tool_choice.only, std::vector<std::string>(named, "g"));
  }
}

TEST(Requests, ReasoningIsReadInEachSpelling) {
  const std::tuple<const Dialect*, std::string, std::string> cases[] = {
      {&chat, "'reasoning_effort':null", "?"},
      {&chat, "'reasoning_effort':'high'", "on high"},
      {&chat, "'reasoning_effort':'none'", "off"},
      {&chat, "'reasoning_effort':'none','chat_template_kwargs':{'enable_thinking':true}", "on"},
      {&chat, "'reasoning':{'enabled':false,'effort':'low'}", "off"},
      {&chat, "'reasoning':{'max_tokens':7}", "? 7"},
      {&chat, "'thinking':{'type':'enabled'},'reasoning_effort':'max'", "on max"},
      {&chat, "'think':false", "off"},
      {&chat, "'think':'low'", "on low"},
      {&chat, "'enable_thinking':true,'thinking_budget':9", "on 9"},
      {&chat, "'thinking_budget_tokens':-1", "?"},
      {&responses, "'reasoning':{'effort':'minimal','summary':'auto'}", "on minimal"},
      {&messages, "", "off"},
      {&messages, "'thinking':{'type':'enabled','budget_tokens':2000}", "on 2000"},
      {&messages, "'thinking':{'type':'adaptive'},'output_config':{'effort':'xhigh'}", "on xhigh"},
      {&messages, "'thinking':{'type':'disabled'},'output_config':{'effort':'low'}", "off"},
  };
  for (const auto& [dialect, fields, expected] : cases) {
    const auto [enabled, effort, budget] = hello(*dialect, fields).conversation()->reasoning;
    std::string seen = enabled ? (*enabled ? "on" : "off") : "?";
    seen += effort ? " " + std::string(effort_names.at(static_cast<std::size_t>(*effort))) : "";
    seen += budget ? " " + std::to_string(*budget) : "";
    EXPECT_EQ(seen, expected) << fields;
  }
}

TEST(Requests, ASchemaKeepsItsOrderAndItsNumbers) {
  const std::string schema = R"({"why":0.1234567890123456789,"answer":18446744073709551615})";
  const std::tuple<const Dialect*, std::string, std::string> cases[] = {
      {&chat, "'response_format':{'type':'json_schema','json_schema':{'schema':" + schema + "}}",
       "response_format.json_schema.schema"},
      {&responses, "'text':{'format':{'type':'json_schema','schema':" + schema + "}}",
       "text.format.schema"},
      {&messages, "'output_config':{'format':{'type':'json_schema','schema':" + schema + "}}",
       "output_config.format.schema"},
  };
  for (const auto& [dialect, fields, param] : cases) {
    const JsonFormat format = *hello(*dialect, fields).conversation()->format;
    const json::object& members = format.schema->as_object();
    EXPECT_EQ(format.param, param);
    EXPECT_EQ(members.begin()->value().as_double(), 0.1234567890123456789);
    EXPECT_EQ(members.at("answer").as_uint64(), 18446744073709551615U);
  }
  EXPECT_FALSE(
      hello(chat, "'response_format':{'type':'json_object'}").conversation()->format->schema);
}

TEST(Requests, NamespacedAndCustomCallsReplayUnderTheNamesThatTheModelSaw) {
  const std::string space(60, 'n');
  const Request request = parse(responses, R"({'tools':[
      {'type':'namespace','name':'fs','description':'Files',
       'tools':[{'type':'function','name':'read'}]},
      {'type':'namespace','name':')" + space + R"(','tools':[{'type':'function','name':'read'}]},
      {'type':'custom','name':'patch','format':{'type':'grammar','syntax':'lark','definition':'G!'}}],
    'input':[{'role':'assistant','content':'x '},
      {'type':'function_call','call_id':'1','namespace':'fs','name':'read','arguments':'{}'},
      {'type':'custom_tool_call','call_id':'2','name':'patch','input':'a\nb'},
      {'role':'assistant','content':' y'},
      {'type':'custom_tool_call_output','call_id':'2','output':'ok'}]})");
  const Conversation& conversation = *request.conversation();
  EXPECT_EQ(outline(request), "a:x  y 1=fs__read{} 2=patch{\"input\":\"a\\nb\"}\nt#2:ok\n");
  EXPECT_EQ(conversation.tools[0].at("function").at("name"), "fs__read");
  EXPECT_EQ(conversation.tools[0].at("function").at("description"), "Files");
  EXPECT_EQ(conversation.aliases[1].function.size(), 64U);
  EXPECT_THAT(json::serialize(conversation.tools[2]), HasSubstr("G!"));
}

TEST(Requests, ALastAssistantMessageIsContinuedOnlyInMessages) {
  const std::string body = "{'messages':[{'role':'assistant','content':'It is'}]}";
  EXPECT_TRUE(parse(messages, body).conversation()->continues);
  EXPECT_FALSE(parse(chat, body).conversation()->continues);
}

TEST(Requests, EachFaultNamesItsField) {
  const std::tuple<const Dialect*, std::string, std::string> cases[] = {
      {&chat, "'store':false,'x_new':1,'modalities':[ 'text' ],'seed':-1", "accepted "},
      {&responses, "'store':false,'prompt_cache_key':'a','x_new':1", "accepted "},
      {&messages, "'metadata':{},'x_new':1", "accepted "},
      {&chat, "'temperature':'hot'", "invalid_type temperature"},
      {&responses, "'temperature':'hot'", "invalid_type temperature"},
      {&messages, "'temperature':'hot'", "invalid_type temperature"},
      {&chat, "'temperature':2.5", "invalid_value temperature"},
      {&chat, "'top_p':1e999", "invalid_value top_p"},
      {&chat, "'n':0", "invalid_value n"},
      {&chat, "'max_tokens':1.5", "invalid_value max_tokens"},
      {&chat, "'seed':'1'", "invalid_type seed"},
      {&chat, "'stop':['a',1]", "invalid_type stop[1]"},
      {&chat, "'stop':'" + std::string(1025, 'x') + "'", "invalid_value stop"},
      {&chat, "'logit_bias':{'x':1}", "invalid_value logit_bias"},
      {&chat, "'logit_bias':{'7':101}", "invalid_value logit_bias.7"},
      {&chat, "'top_logprobs':2", "invalid_value top_logprobs"},
      {&chat, "'stream_options':{'include_usage':1}", "invalid_type stream_options.include_usage"},
      {&chat, "'guided_json':{}", "unsupported_parameter guided_json"},
      {&chat, "'reasoning_effort':'some'", "invalid_value reasoning_effort"},
      {&chat, "'response_format':{'type':'xml'}", "unsupported_parameter response_format.type"},
      {&chat, "'tool_choice':'required'", "invalid_value tool_choice"},
      {&chat, "'tools':[{'function':{'name':'f'}}],'tool_choice':{'function':{'name':'g'}}",
       "invalid_value tool_choice"},
      {&chat, "'tools':[{'type':'custom'}]", "unsupported_parameter tools[0].type"},
      {&chat, "'tools':[{'function':{}}]", "missing_required_parameter tools[0].function.name"},
      {&chat, "'messages':[]", "invalid_value messages"},
      {&chat, "'messages':[{'role':'king'}]", "invalid_value messages[0].role"},
      {&chat, "'messages':[{'role':'user'}]", "missing_required_parameter messages[0].content"},
      {&chat, "'messages':[{'role':'user','content':[{'type':'file'}]}]",
       "unsupported_content messages[0].content[0]"},
      {&chat, "'x':" + std::string(64, '[') + std::string(64, ']'), "invalid_json "},
      {&responses, "'include':['message.output_text.logprobs']",
       "unsupported_parameter include[0]"},
      {&responses, "'input':[]", "invalid_value input"},
      {&responses, "'previous_response_id':'r'", "unsupported_parameter previous_response_id"},
      {&responses, "'input':[{'id':'rs_1'}]", "unsupported_content input[0]"},
      {&responses, "'input':[{'role':'user','content':[{'type':'input_image','file_id':'f'}]}]",
       "unsupported_content input[0].content[0]"},
      {&responses, "'tool_choice':{'type':'function','name':'g'}", "invalid_value tool_choice"},
      {&responses, "'tool_choice':{'type':'web_search'}", "unsupported_parameter tool_choice.type"},
      {&responses,
       "'tools':[{'type':'function','name':'a__b'},"
       "{'type':'namespace','name':'a','tools':[{'type':'function','name':'b'}]}]",
       "invalid_value tools[1].tools[0].name"},
      {&messages, "'messages':[]", "invalid_value messages"},
      {&messages, "'tools':[{'name':'f'}]", "missing_required_parameter tools[0].input_schema"},
      {&messages, "'tools':[{'type':'web_search_1'}]", "unsupported_parameter tools[0].type"},
      {&messages,
       "'tools':[{'name':'f','input_schema':{}}],'tool_choice':{'type':'tool','name':'g'}",
       "invalid_value tool_choice"},
      {&messages,
       "'messages':[{'role':'user','content':[{'type':'document','source':{'type':'base64'}}]}]",
       "unsupported_content messages[0].content[0]"},
  };
  for (const auto& entry : cases) {
    EXPECT_EQ(refusal([&] { hello(*std::get<0>(entry), std::get<1>(entry)); }), std::get<2>(entry))
        << std::get<1>(entry);
  }
  EXPECT_EQ(refusal([] { parse(chat, "[]"); }), "invalid_type ");
}

TEST(Requests, ACompletionTakesEveryShapeOfPrompt) {
  using Prompts = std::vector<RawPrompt>;
  using Tokens = std::vector<Token>;
  const auto prompts = [](const std::string& prompt) {
    return std::get<Prompts>(parse(openai::completions, "{'prompt':" + prompt + "}").input);
  };
  EXPECT_EQ(prompts("'a'"), Prompts{"a"});
  EXPECT_EQ(prompts("['a','b']"), (Prompts{"a", "b"}));
  EXPECT_EQ(prompts("[1,2]"), (Prompts{Tokens{1, 2}}));
  EXPECT_EQ(prompts("[[1],[2]]"), (Prompts{Tokens{1}, Tokens{2}}));
  EXPECT_EQ(refusal([&] { prompts("[1,-2]"); }), "invalid_value prompt[1]");
  EXPECT_EQ(refusal([&] { prompts("['a','b'],'n':65"); }), "invalid_value prompt");
  EXPECT_EQ(refusal([&] { prompts("'a','echo':true"); }), "unsupported_parameter echo");
}

TEST(Json, HalfASurrogatePairBecomesTheReplacementCharacterInTheTextToo) {
  const std::pair<std::string, std::string> pieces[] = {{R"(\ud83d!)", "\uFFFD!"},
                                                        {R"(!\uDC00)", "!\uFFFD"},
                                                        {R"(\ud83e\udd8a)", "🦊"},
                                                        {R"(\\ud83d)", "\\ud83d"},
                                                        {R"(\ud83d\u00e9)", "\uFFFDé"},
                                                        {R"(\ud83d\ud83e\udd8a)", "\uFFFD🦊"},
                                                        {R"(\")", "\""}};
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::string escaped;
    std::string expected;
    for (std::size_t left = random() % 6; left > 0; --left) {
      const auto& [from, to] = pieces[random() % std::size(pieces)];
      escaped += from;
      expected += to;
    }
    const Document document('"' + escaped + R"(\ud83d")");
    ASSERT_EQ(Field(document).text(), expected + "\uFFFD");
    ASSERT_EQ(json::parse(Field(document).raw()).as_string(), expected + "\uFFFD");
  }
}

TEST(Json, DamagedTextIsReadAndWrittenAsBoostReadsIt) {
  const std::string text =
      R"( {"a":[1,-0.5,2e1,true,false,null,{}],"é\n":"plain text 🦊\u20ac\/"} )";
  const std::string_view alphabet = "{}[]\",:\\u0129-+.ntf \n\x01\x7F\x80\xC0\xED\xA0\xF4\x90\xFF";
  std::mt19937 random(2);
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string damaged = text;
    damaged.replace(random() % text.size(), random() % 3, random() % 3,
                    alphabet[random() % alphabet.size()]);
    json::error_code fault;
    const json::value expected = json::parse(damaged, fault);
    json::value ours;
    ASSERT_EQ(error_of([&] { ours = parse_json(damaged); }).status, fault ? 400 : 200) << damaged;
    std::string written;
    JsonWriter(written).add(ours);
    // Boost rounds long and tiny numbers differently.
    if (!fault && damaged.find("1,-0.5,2e1,") != std::string::npos) {
      ASSERT_EQ(json::parse(written), expected) << damaged;
      ++accepted;
    }
  }
  EXPECT_GT(accepted, 2000);
}

TEST(Json, TooManyValuesAreRefusedButTextIsNotCounted) {
  std::string values;
  for (std::size_t left = max_json_values; left > 0; --left) {
    values += "0,";
  }
  EXPECT_EQ(parse_json("[\"" + values + "\"]").as_array().size(), 1U);
  EXPECT_EQ(error_of([&] { parse_json("[" + values + "0]"); }).status, 413);
}

TEST(Json, BrokenArgumentsAreKeptAsText) {
  EXPECT_EQ(arguments_object(""), "{}");
  EXPECT_EQ(arguments_object(" {\"a\":1.10} "), "{\"a\":1.10}");
  EXPECT_EQ(arguments_object("[1]"), R"({"arguments":"[1]"})");
  EXPECT_EQ(arguments_object("{\"p\":\xFF"), "{\"arguments\":\"{\\\"p\\\":\uFFFD\"}");
}

}  // namespace
}  // namespace headgate::api
