#include "config/config.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <fstream>

#include "config/pattern.h"
#include "tests/folder.h"

namespace headgate::config {
namespace {

using testing::HasSubstr;
using testing::Not;

const std::string whole = R"yaml(listen: 0.0.0.0:9000
state_dir: state
engines:
  - {name: quick, type: fast-single, model: qwen, checkpoint: weights, devices: ["cuda:1"]}
  - name: big
    type: tp-general
    model: qwen
    checkpoint: Qwen/Qwen3-0.6B
    devices: [cpu]
    context: 8192
    max_concurrency: 16
    quantize: q8
cloud:
  - name: far
    type: openai
    url: https://api.example.com/v1/
    key_env: TEST_CLOUD_KEY
    upstream_model: large
    price: {input: 1.5, output: 2}
policy:
  targets: {chat: {per_token: 20ms}}
  overflow_on: [down]
  overflow_after: {agent: 2m}
  max_queue: 7
  budget: {daily: 0.25}
  keep_local: ['\bsecret\b']
keys:
  - {name: laptop, key_env: TEST_LAPTOP_KEY, cloud: true}
)yaml";

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != text.npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

struct Load : testing::Test {
  Load() {
    setenv("TEST_CLOUD_KEY", "cloud-secret", 1);
    setenv("TEST_LAPTOP_KEY", "laptop-secret", 1);
    setenv("TEST_BROKEN_KEY", "hunter2\r\nX: y", 1);
    std::filesystem::create_directory(scratch.path() / "weights");
  }

  Config read(const std::string& text, const std::optional<std::string>& listen = {}) const {
    std::ofstream(file) << text;
    return load(file, listen);
  }

  std::string error(const std::string& text, const std::optional<std::string>& listen = {}) const {
    try {
      read(text, listen);
      return "accepted";
    } catch (const Error& error) {
      return error.what();
    }
  }

  Folder scratch;
  std::filesystem::path file = scratch.path() / "gate.yaml";
};

TEST_F(Load, ReadsEveryKeyHoweverTheFileWasSaved) {
  for (const std::string& text : {whole, "\xEF\xBB\xBF" + whole, replaced(whole, "\n", "\r\n"),
                                  replaced(whole, "\n", " \t\n\t\n"), "---\n" + whole + "...\n"}) {
    const Config config = read(text);
    EXPECT_EQ(config.listen, (Listen{"0.0.0.0", 9000}));
    EXPECT_EQ(config.state_dir, scratch.path() / "state");
    ASSERT_EQ(config.engines.size(), 2);
    EXPECT_EQ(config.engines[0].checkpoint, scratch.path() / "weights");
    EXPECT_EQ(config.engines[0].devices, std::vector<std::string>{"cuda:1"});
    EXPECT_EQ(config.engines[0].settings, Settings());
    const Engine& big = config.engines[1];
    EXPECT_EQ(std::tie(big.type, big.checkpoint),
              std::tuple(EngineType::tp_general, "Qwen/Qwen3-0.6B"));
    EXPECT_EQ(big.settings, (Settings{.context = 8192, .max_concurrency = 16, .quantize = "q8"}));
    const Cloud& far = config.cloud.at(0);
    EXPECT_EQ(
        std::tie(far.endpoint.url, far.endpoint.key, far.price.cached_input, far.price.output),
        std::tuple("https://api.example.com/v1", "cloud-secret", 1.5, 2));
    const Policy& policy = config.policy;
    EXPECT_DOUBLE_EQ(policy.targets.chat.per_token.count(), 0.02);
    EXPECT_EQ(policy.targets.chat.first_token, Seconds(1.5));
    EXPECT_EQ(policy.overflow_on, std::set{OverflowCause::down});
    EXPECT_EQ(std::tie(policy.overflow_after.agent, policy.max_queue, policy.budget.daily),
              std::tuple(Seconds(120), 7, 0.25));
    EXPECT_EQ(policy.keep_local, std::vector<std::string>{"\\bsecret\\b"});
    EXPECT_EQ(std::tie(config.keys.at(0).secret, config.keys[0].cloud),
              std::tuple("laptop-secret", true));
  }
}

TEST_F(Load, ReadsAnEnginesSettingsAsPeopleTypeThem) {
  const auto arguments = [&](const std::string& line) {
    const std::string text = replaced(whole, "    context: 8192\n    max_concurrency: 16\n", "");
    return to_arguments(read(replaced(text, "quantize: q8", line)).engines.at(1).settings);
  };
  using testing::ElementsAre;
  for (const std::string word : {"off", "Off", "'off'", "false", "no"}) {
    EXPECT_THAT(arguments("speculation: " + word), ElementsAre("--speculation", "off"));
    EXPECT_THAT(arguments("host_cache: " + word), ElementsAre("--host-cache", "off"));
  }
  EXPECT_THAT(arguments("speculation: on"), ElementsAre());
  EXPECT_THAT(arguments("kv_cache: auto"), ElementsAre());
  EXPECT_THAT(arguments("kv_cache: q8"), ElementsAre("--kv-cache", "q8"));
  EXPECT_THAT(arguments("host_cache: 8 GiB"), ElementsAre("--host-cache", "8GiB"));
  EXPECT_THAT(arguments("drafter: weights"), ElementsAre("--drafter", scratch.path() / "weights"));
  EXPECT_THAT(arguments("drafter: owner/name"), ElementsAre("--drafter", "owner/name"));
  EXPECT_THAT(read(replaced(whole, "[cpu]", "[cuda:0, 'cuda:00', cuda:2]")).engines[1].devices,
              ElementsAre("cuda:0", "cuda:0", "cuda:2"));
}

TEST_F(Load, ReadsWhenAnEngineIsLoaded) {
  const auto with = [](const std::string& lines) { return replaced(whole, "quantize: q8", lines); };
  EXPECT_EQ(read(whole).engines[1].residency, Residency());
  EXPECT_EQ(read(with("on_demand: yes\n    unload_after: 1.5 m\n    exclusive: true"))
                .engines[1]
                .residency,
            (Residency{true, Seconds(90), true}));
  for (const std::string time : {"300", "-1s", "25h", "nans", "never", "5 min"}) {
    EXPECT_THAT(error(with("unload_after: " + time)), HasSubstr("with its unit, such as"));
  }
  EXPECT_THAT(error("engines: [{name: a, type: openai, model: m, on_demand: true}]"),
              HasSubstr("`type: openai` has no such setting"));
  EXPECT_THAT(error("engines: [{name: a, type: remote, model: m, exclusive: true}]"),
              HasSubstr("`type: remote` has no such setting"));
}

TEST(TakeTurns, EnginesOfOneCardDoAndThoseOfTheCpuOnlyIfOneAsks) {
  const auto on = [](std::vector<std::string> devices, std::optional<bool> exclusive = {}) {
    return Engine{.devices = std::move(devices), .residency = {.exclusive = exclusive}};
  };
  EXPECT_TRUE(take_turns(on({"cuda:0", "cuda:1"}), on({"cuda:1"})));
  EXPECT_FALSE(take_turns(on({"cuda:0"}), on({"cuda:1"})));
  EXPECT_TRUE(take_turns(on({"cuda:0"}, false), on({"cuda:0"})));
  EXPECT_FALSE(take_turns(on({"cuda:0"}, false), on({"cuda:0"}, false)));
  EXPECT_FALSE(take_turns(on({"cpu"}), on({"cpu"})));
  EXPECT_TRUE(take_turns(on({"cpu"}), on({"cpu"}, true)));
  EXPECT_FALSE(take_turns(on({"cuda:0"}), {.type = EngineType::openai, .devices = {"cuda:0"}}));
}

TEST_F(Load, ReadsOtherBoxesAndServers) {
  std::string printed = "AB";
  for (int byte = 1; byte < 32; ++byte) {
    printed += ":AB";
  }
  const Config config = read(
      "engines:\n"
      "  - {name: attic, type: remote, url: 'wss://attic:8081', key_env: TEST_CLOUD_KEY,\n"
      "     fingerprint: '" +
      printed +
      "'}\n"
      "  - {name: amd, type: openai, model: qwen, url: 'http://r9700:30000/v1/', context: 4096,\n"
      "     upstream_model: big, images: no, devices: [cuda:0]}\n");
  const Engine& box = config.engines.at(0);
  EXPECT_EQ(std::tie(box.model, box.endpoint.key, box.fingerprint),
            std::tuple("qwen", "cloud-secret", replaced(replaced(printed, ":", ""), "AB", "ab")));
  const Engine& server = config.engines.at(1);
  EXPECT_THAT(server.devices, testing::ElementsAre("cuda:0"));
  EXPECT_EQ(
      std::tie(server.endpoint.url, server.upstream_model, server.images, server.settings.context),
      std::tuple("http://r9700:30000/v1", "big", false, 4096));
}

TEST_F(Load, KeepsPromptsFromAnEngineOutsideTheHouseUnlessItIsTrusted) {
  const auto entry = [&](const std::string& type, const std::string& url, const char* more = "") {
    return error("engines: [{name: e, model: m, type: " + type + ", url: '" + url + "'" + more +
                 "}]");
  };
  for (const std::string host : {"10.1.2.3", "172.31.0.1", "192.168.0.9", "100.64.0.1", "[fd00::1]",
                                 "[::1]", "attic", "Attic.LAN", "attic.home.arpa"}) {
    EXPECT_EQ(entry("openai", "http://" + host + ":8000/v1"), "accepted") << host;
  }
  for (const std::string host :
       {"172.32.0.1", "100.128.0.1", "[2001:db8::1]", "[::ffff:203.0.113.1]", "3405803777",
        "0xcb007101", "gpu.example.com", "lan.example.com"}) {
    EXPECT_THAT(entry("openai", "https://" + host + "/v1"), HasSubstr("trusted: true")) << host;
    EXPECT_THAT(entry("remote", "wss://" + host), HasSubstr("trusted: true")) << host;
    EXPECT_EQ(entry("remote", "wss://" + host, ", trusted: true"), "accepted") << host;
    EXPECT_THAT(entry("openai", "http://" + host, ", trusted: true"), HasSubstr("use https"));
  }
  EXPECT_THAT(entry("remote", "ws://attic:8081"), HasSubstr("use wss"));
  EXPECT_THAT(entry("remote", "https://attic"), HasSubstr("such as wss://"));
  EXPECT_THAT(entry("remote", "wss://attic", ", fingerprint: abc"), HasSubstr("64 hexadecimal"));
  EXPECT_THAT(error("engines: [{name: e, type: remote, url: 'wss://attic'}]"),
              HasSubstr("`model` is missing"));
}

TEST(Size, IsDecimalOrBinaryAsItsUnitSays) {
  EXPECT_EQ(parse_size("8GB"), 8'000'000'000);
  EXPECT_EQ(parse_size("8 gb"), 8'000'000'000);
  EXPECT_EQ(parse_size("1.5 GiB"), 1'610'612'736);
  EXPECT_EQ(parse_size("2G"), 2'147'483'648);
  EXPECT_EQ(parse_size("512Mi"), 536'870'912);
  for (const char* text : {"", "8", "GB", "-1GB", "nan GB", "inf GB", "8 GBs", "8,5GB", "9999TB"}) {
    EXPECT_THROW(parse_size(text), Error) << text;
  }
  EXPECT_TRUE(rc::check([](std::uint64_t bytes, std::uint8_t shift) {
    const Settings settings{.host_cache = bytes % 100'000 << shift % 32};
    RC_ASSERT(parse_size(to_arguments(settings).at(1)) == *settings.host_cache);
  }));
}

TEST_F(Load, NamesTheLineAndTheFixOfEachMistake) {
  const std::vector<std::tuple<std::string, std::string, int, std::string>> mistakes{
      {"context:", "contxt:", 10, "`contxt` in an item of `engines`; did you mean `context`?"},
      {"  keep_local:", "keep_local:", 26, "it belongs under `policy`"},
      {"  keep_local:", "keeplocal:", 26, "did you mean `keep_local`, under `policy`?"},
      {"quantize: q8", "context: 1", 12, "already set on line 10"},
      {"8192", "8k", 10, "engines[1].context: expected a whole number"},
      {"8192", "99999999999", 10, "expected a whole number"},
      {"8192", "", 10, "has no value"},
      {"type: tp-general", "type: vllm", 6, "`vllm` is not supported; use fast-single"},
      {"type: tp-general", "type: remote", 8, "`type: remote` has no such setting"},
      {"quantize: q8", "url: http://attic", 12, "`type: tp-general` has no such setting"},
      {"type: openai", "type: google", 15, "`google` is not supported; use openai or anthropic"},
      {"[down]", "[slow]", 22, "`slow` is not supported; use busy"},
      {"[cpu]", "[]", 9, "needs a device"},
      {"[cpu]", "[cpu, cuda:0]", 9, "not on both"},
      {"[cpu]", "[cpu, cpu, cpu, cpu, cpu, cpu, cpu, cpu, cpu]", 9, "at most 8"},
      {"[cpu]", "['cuda:0, cuda:1']", 9, "quote each on its own"},
      {R"(["cuda:1"])", "[cuda:0, cuda:1]", 4, "use `type: tp-general` for several"},
      {"quantize: q8", "kv_cache: int8", 12, "`int8` is not supported; use auto or q8"},
      {"quantize: q8", "speculation: mtp", 12, "on or off"},
      {"quantize: q8", "drafter: ./gone", 12, "gone does not exist"},
      {"quantize: q8", "host_cache: 8", 12, "engines[1].host_cache: expected a size with its unit"},
      {"[cpu]", "cpu", 9, "expected a list"},
      {"[cpu]", "[gpu]", 9, "`gpu` is not a device"},
      {"name: far", "name: big", 14, "`big` is taken"},
      {"name: far", "name: b\xFCro", 14, "save the file as UTF-8"},
      {"name: far", "name: caf\xC3", 14, "save the file as UTF-8"},
      {"name: far", "name: a b", 14, "letters, digits"},
      {"checkpoint: weights", "checkpoint: weights/gone", 4, "weights/gone does not exist"},
      {"https://api", "http://api", 16, "use https"},
      {"https://api", "http://127.0.0.1.api", 16, "starts with an IP address"},
      {"https://api", "http://localhost@api", 16, "no user"},
      {"TEST_CLOUD_KEY", "TEST_UNSET_KEY", 17, "TEST_UNSET_KEY is not set"},
      {"TEST_CLOUD_KEY", "TEST_BROKEN_KEY", 17, "a line break"},
      {"TEST_CLOUD_KEY", "sk-hunter2", 17, "not the key itself"},
      {"upstream_model: large", "images: true", 14, "`upstream_model` is missing"},
      {"key_env: TEST_CLOUD_KEY", "ca_file: gone.pem", 17, "gone.pem cannot be read"},
      {"key_env: TEST_CLOUD_KEY", "model: llama", 17, "no engine serves `llama`"},
      {", output: 2}", "}", 19, "`output` is missing"},
      {"0.25", "-1", 25, "expected a number"},
      {"0.25", "nan", 25, "expected a number"},
      {"daily: 0.25", "daily:0.25", 25, "a colon and a space after `daily`"},
      {"  budget: {daily: 0.25}\n", "", 14, "a cloud needs a budget"},
      {"2m", "2", 23, "with its unit"},
      {R"('\bsecret\b')", R"("\bsecret\b")", 26, "'single quotes'"},
      {R"('\bsecret\b')", R"("\d+")", 26, "'single quotes'"},
      {R"('\bsecret\b')", "“secret”", 26, "curly quote"},
      {R"('\bsecret\b')", "'(secret'", 26, "missing closing parenthesis"},
      {R"('\bsecret\b')", "caf\xE9", 26, "UTF-8"},
      {R"(['\bsecret\b'])", "\n    - 'secret", 29, "quotes"},
      {"  max_queue", "\tmax_queue", 24, "a tab"},
      {"  max_queue", "\u00a0\u00a0max_queue", 24, "no-break"},
      {"max_queue: ", "max_queue:\u00a0", 24, "no-break"},
      {"listen", "```yaml\nlisten", 1, "code fence"},
      {"\n", "\r", 1, "lone CR"},
      {"listen", std::string("l\0i\0", 4), 1, "UTF-16"},
      {"policy:", "---\npolicy:", 20, "a second YAML document"},
      {"0.0.0.0:9000", "0.0.0.0:70000", 1, "an IP address and a port"},
  };
  for (const auto& [from, to, line, advice] : mistakes) {
    const std::string message = error(replaced(whole, from, to));
    EXPECT_THAT(message, HasSubstr("gate.yaml:" + std::to_string(line) + ": ")) << to;
    EXPECT_THAT(message, HasSubstr(advice));
    EXPECT_THAT(message, Not(HasSubstr("hunter2")));
  }
}

TEST_F(Load, TakesTheCommandLinesAddressInPlaceOfTheFiles) {
  EXPECT_EQ(to_string(read("listen: 0.0.0.0:1", "[::1]:2").listen), "[::1]:2");
  EXPECT_EQ(to_string(read(whole, "10.0.0.1:3").listen), "10.0.0.1:3");
  EXPECT_EQ(to_string(load(std::nullopt, "localhost:0").listen), "127.0.0.1:0");
}

TEST_F(Load, RefusesWhatIsNotAFile) {
  EXPECT_THROW(load(file), Error);
  EXPECT_THROW(load(scratch.path()), Error);
  EXPECT_THAT(error(std::string(2 << 20, ' ')), HasSubstr("over 1 MiB"));
}

TEST_F(Load, AnyEditGivesASafeConfigurationOrALocatedError) {
  EXPECT_TRUE(rc::check([&] {
    std::string text = whole;
    for (int edit = 0; edit < 2; ++edit) {
      text.replace(*rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, text.size())),
                   *rc::gen::inRange(0, 40), 1,
                   *rc::gen::elementOf(std::string(",:-[]{}'\"#&*!\n ")));
    }
    try {
      const Config config = read(text);
      RC_ASSERT(!config.keys.empty() || config.listen.host == "127.0.0.1");
    } catch (const Error& error) {
      RC_ASSERT(std::string(error.what()).starts_with(file.string() + ":"));
    }
  }));
}

Match search(std::string_view expression, std::string_view text) {
  return Pattern(expression).search({&text, 1});
}

TEST(Pattern, FindsWordsInAnyScriptAndOnAnyLine) {
  EXPECT_EQ(search(R"(\bsecret\b)", "这是secret文件"), Match::yes);
  EXPECT_EQ(search(R"((?i)\bété\b)", "un ÉTÉ chaud"), Match::yes);
  EXPECT_EQ(search("^top$", "a\r\ntop\r\nb"), Match::yes);
  EXPECT_EQ(search(R"(\bsecret\b)", "secretary"), Match::no);
}

TEST(Pattern, GivesUpOnlyOnWorkThatOutgrowsTheText) {
  const std::string run(200'000, 'a');
  EXPECT_EQ(search("(a+)+[bc]", run), Match::gave_up);
  EXPECT_EQ(search("a.*[bc]", run), Match::gave_up);
  EXPECT_EQ(search("a{1,20}[bc]|aab", run), Match::no);
}

}  // namespace
}  // namespace headgate::config
