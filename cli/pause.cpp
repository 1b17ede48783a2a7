// headgate pause and resume: ask a gateway, and follow each engine until it has obeyed.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <thread>

#include "cli/commands.h"
#include "cli/status_reading.h"
#include "gateway/api/json_writer.h"
#include "gateway/condition.h"

namespace headgate::cli {
namespace {

using api::Field;
using gateway::Condition;

constexpr std::chrono::milliseconds poll_interval{200};

struct Progress {
  enum class Stage : std::uint8_t { under_way, done, failed };
  Stage stage;
  std::string words;  // they follow the engine's name
};
using enum Progress::Stage;

using Judge = Progress (*)(const Field& engine, const Field& status);

bool is(const Field& engine, Condition condition) {
  return engine["state"].is(to_string(condition));
}

bool is(const Field& engine, config::EngineType type) {
  return engine["type"].is(config::to_string(type));
}

// An engine that takes turns may hold the card now, or take it for its next request. Another
// program's server keeps it, paused or not.
std::vector<std::string_view> other_users(const std::vector<std::string>& cards,
                                          const Field& status) {
  std::vector<std::string_view> names;
  for (const Field other : status["engines"].items()) {
    const std::vector<std::string> its = devices_of(other);
    const bool left = is(other, Condition::paused) && !is(other, config::EngineType::openai);
    if (!left && !is(other, config::EngineType::remote) &&
        std::ranges::find_first_of(its, cards) != its.end()) {
      names.push_back(other["name"].text());
    }
  }
  return names;
}

std::string what_is_freed(const Field& engine, const Field& status) {
  if (is(engine, config::EngineType::openai)) {
    return "it gets no requests, but its server keeps running and keeps its card";
  }
  if (is(engine, config::EngineType::remote)) {
    return "its box unloads the model when it hears of this";
  }
  const std::vector<std::string> devices = devices_of(engine);
  if (devices.empty() || devices.front() == "cpu") {
    return "its memory is free";
  }
  const std::set cards(devices.begin(), devices.end());
  if (const auto others = other_users(devices, status); !others.empty()) {
    return fmt::format("it has left {}, but {} may still be there", fmt::join(cards, " and "),
                       fmt::join(others, " and "));
  }
  if (!status["caller"]["all_models"].is_true()) {
    return fmt::format("it has left {}, but this key does not see other models' engines",
                       fmt::join(cards, " and "));
  }
  return fmt::format("{} {} free", fmt::join(cards, " and "), cards.size() > 1 ? "are" : "is");
}

Progress pausing(const Field& engine, const Field& status) {
  if (is(engine, Condition::paused)) {
    return {done, "is paused: " + what_is_freed(engine, status)};
  }
  if (!engine["paused"].is_true()) {
    return {failed, "was resumed meanwhile"};
  }
  const std::int64_t left = engine["running"].count_or(0);
  return {under_way, left == 0
                         ? "is unloading"
                         : fmt::format("is finishing {} request{}", left, left > 1 ? "s" : "")};
}

Progress resuming(const Field& engine, const Field& /*status*/) {
  if (is(engine, Condition::loading)) {
    return {under_way, "is loading"};
  }
  if (is(engine, Condition::draining) && !engine["paused"].is_true()) {
    return {under_way, "is finishing its requests, and then unloads"};
  }
  if (is(engine, Condition::up)) {
    return {done, "is up"};
  }
  if (is(engine, Condition::asleep)) {
    return {done, "is resumed, and loads when a request needs it"};
  }
  if (is(engine, Condition::down)) {
    return {failed, fmt::format("is resumed but down, and is tried again: {}",
                                engine["failure"].text_or(""))};
  }
  return {failed, "was paused again meanwhile"};
}

Progress progress_of(const std::string& name, const Field& status, Judge judge) {
  for (const Field engine : status["engines"].items()) {
    if (engine["name"].is(name)) {
      return judge(engine, status);
    }
  }
  return {failed, "has left the configuration"};
}

// Gives the engines that it applies to.
std::vector<std::string> ask(const GatewayClient& gateway, const std::string& path,
                             const std::optional<std::string>& engine) {
  std::string body;
  if (engine) {
    api::JsonWriter(body).object().set("engine", *engine).end();
  }
  return read_answer(gateway, gateway.post(path, body), [](const Field& answer) {
    std::vector<std::string> names;
    for (const Field name : answer["engines"].required().items()) {
      names.emplace_back(name.text());
    }
    return names;
  });
}

// Says each change once. Throws at the end if an engine has failed.
void follow(const GatewayClient& gateway, std::vector<std::string> names, Judge judge) {
  std::map<std::string, std::string> said;
  std::vector<std::string> failures;
  const auto is_settled = [&](const std::string& name, const Field& status) {
    const Progress progress = progress_of(name, status, judge);
    const std::string line = printable(name + " " + progress.words);
    if (progress.stage == failed) {
      failures.push_back(line);
    } else if (std::exchange(said[name], line) != line) {
      show(line + ".\n");
    }
    return progress.stage != under_way;
  };
  while (!names.empty()) {
    read_status(gateway, [&](const Field& status) {
      std::erase_if(names, [&](const std::string& name) { return is_settled(name, status); });
    });
    std::this_thread::sleep_for(names.empty() ? std::chrono::milliseconds() : poll_interval);
  }
  if (!failures.empty()) {
    throw std::runtime_error(fmt::format("{}", fmt::join(failures, "; ")));
  }
}

void operate(const Operation& operation, const std::string& verb, Judge judge) {
  const GatewayClient gateway(operation.where);
  const std::vector<std::string> names = ask(gateway, "/admin/" + verb, operation.engine);
  if (operation.no_wait) {
    show(printable(fmt::format("Asked {} to {}.", fmt::join(names, " and "), verb)) + "\n");
  } else {
    follow(gateway, names, judge);
  }
}

}  // namespace

void pause(const Operation& operation) {
  operate(operation, "pause", pausing);
}

void resume(const Operation& operation) {
  operate(operation, "resume", resuming);
}

}  // namespace headgate::cli
