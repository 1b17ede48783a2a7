#include "cli/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <set>

#include "engines/common/cpu/device.h"
#include "engines/common/device/host_limits.h"
#include "engines/fast-single/policy.h"
#include "engines/tp-general/policy.h"
#include "engines/tp-general/shard.h"

namespace headgate::cli {
namespace {

using config::EngineType;
using Cards = std::vector<engine::Card>;

// What opening a card takes for the driver's own use, before an engine sees what is free.
constexpr std::size_t context_bytes = std::size_t{500} << 20;

std::vector<std::string> devices_of(const Cards& cards) {
  std::vector<std::string> devices(cards.size());
  std::ranges::transform(cards, devices.begin(), device_of);
  return devices;
}

// Of like cards: "cuda:0, cuda:1 (RTX 3090)".
std::string label_of(const Cards& cards) {
  return fmt::format("{} ({})", fmt::join(devices_of(cards), ", "), cards.front().name);
}

bool wants_one_engine(std::string_view wish) {
  return wish == "one" || wish == "fast-single" || wish == "tp-general";
}

// One way to use the hardware.
struct Option {
  std::vector<config::Engine> engines;
  std::vector<int> contexts;
  std::string lines;    // one for each engine
  std::string details;  // the same with their notes
  std::string reasons;  // why some hardware has no engine
  std::set<int> tried;  // cards that have an engine or a reason
};

class Planner {
 public:
  Planner(const PlanRequest& request, const engine::Program& program, std::size_t free_host_bytes)
      : request_(request), program_(program), free_host_bytes_(free_host_bytes) {}

  // Each engine has its own copy of the weights. With room for only one, there is only one engine.
  Option split_cpu() const {
    try {
      Option both;
      add_on_cpu(both, EngineType::fast_single, free_host_bytes_ / 2);
      add_on_cpu(both, EngineType::tp_general, free_host_bytes_ / 2);
      if (both.contexts.back() >= context_up_to(useful_context)) {
        return both;
      }
    } catch (const engine::DoesNotFit&) {  // NOLINT(bugprone-empty-catch): one engine may still fit
    }
    Option one{.reasons = "  There is too little memory for tp-general as well.\n"};
    add_on_cpu(one, EngineType::fast_single, free_host_bytes_);
    return one;
  }

  Option whole_cpu(EngineType type) const {
    Option one;
    add_on_cpu(one, type, free_host_bytes_);
    return one;
  }

  // `cards` are sorted, fastest first.
  Option split(Cards cards) const {
    Option option;
    take_fastest(option, cards);
    return joined(cards, std::move(option));
  }

  Option fastest_alone(Cards cards) const {
    Option option;
    take_fastest(option, cards);
    note_unused(option, cards);
    return option;
  }

  // Like cards work together; a card that has no like is spent on latency.
  Option one_engine(const Cards& cards) const {
    Option group = joined(cards);
    const bool several = !group.engines.empty() && group.engines.front().devices.size() > 1;
    return several ? group : fastest_alone(cards);
  }

  Option joined(const Cards& cards, Option option = {}) const {
    for (const Cards& group : groups_of_like(cards)) {
      const bool too_small = group.size() == 1 && option.tried.contains(group.front().ordinal);
      if (!too_small && try_add(option, EngineType::tp_general, group)) {
        break;
      }
    }
    note_unused(option, cards);
    return option;
  }

  // Two like cards are joined if neither holds a long context alone.
  bool should_join(const Cards& cards) const {
    const auto enough = [&](const engine::Card& card) {
      Option alone;
      return try_add(alone, EngineType::fast_single, {card}) &&
             alone.contexts.back() >= context_up_to(engine::long_context);
    };
    return cards.size() == 2 && alike(cards[0], cards[1]) && std::ranges::none_of(cards, enough);
  }

 private:
  void take_fastest(Option& option, Cards& cards) const {
    for (auto card = cards.begin(); card != cards.end(); ++card) {
      if (try_add(option, EngineType::fast_single, {*card})) {
        cards.erase(card);
        return;
      }
    }
  }

  void note_unused(Option& option, const Cards& cards) const {
    const char* remedy =
        wants_one_engine(request_.plan) ? "another `headgate engine`" : "a configuration file";
    for (const engine::Card& card : cards) {
      if (!option.tried.contains(card.ordinal)) {
        option.reasons +=
            fmt::format("  {} is not used: {} can give it an engine.\n", label_of({card}), remedy);
      }
    }
  }

  int context_up_to(int tokens) const {
    return request_.settings.context.value_or(std::min(tokens, program_.weights.spec().context));
  }

  // An engine cannot know its part of the host, so it is told its context.
  void add_on_cpu(Option& option, EngineType type, std::size_t free_bytes) const {
    add(option, type, {}, free_bytes);
    option.engines.back().settings.context = option.contexts.back();
  }

  bool try_add(Option& option, EngineType type, Cards cards) const {
    std::ranges::sort(cards, {}, &engine::Card::ordinal);
    for (const engine::Card& card : cards) {
      option.tried.insert(card.ordinal);
    }
    try {
      add(option, type, cards, free_host_bytes_);
      return true;
    } catch (const engine::DoesNotFit& error) {
      option.reasons += fmt::format("  On {}, {}.\n", label_of(cards), error.what());
      return false;
    }
  }

  // Without cards, on the CPU. Throws DoesNotFit.
  void add(Option& option, EngineType type, const Cards& cards, std::size_t free_host_bytes) const {
    const engine::Policy& policy = policy_of(type);
    config::Engine entry{
        .name = std::string(policy.name()),
        .type = type,
        .model = request_.model,
        .checkpoint = request_.checkpoint,
        .devices = cards.empty() ? std::vector<std::string>{"cpu"} : devices_of(cards),
        .settings = request_.settings,
        .residency = request_.residency};
    const engine::MemoryPlan memory = plan_engine(entry, program_, cards, free_host_bytes);
    const std::string label = cards.empty() ? "the CPU" : label_of(cards);
    const int context = memory.capacity.context;
    // Only the engine can say exactly what a card has left.
    const bool exact =
        cards.empty() || request_.settings.context || context == program_.weights.spec().context;
    const std::string line = fmt::format(
        "  {:<11} on {}: {} streams, a context of {}{} tokens{}\n", policy.name(), label,
        memory.capacity.sequences, exact ? "" : "about ", context,
        memory.with_drafter ? fmt::format(", drafts from its {}", program_.drafter->name()) : "");
    option.lines += line;
    option.details += line;
    for (const std::string& note : memory.notes) {
      option.details += fmt::format("  {:<11} {}\n", "", note);
    }
    option.engines.push_back(std::move(entry));
    option.contexts.push_back(context);
  }

  const PlanRequest& request_;
  const engine::Program& program_;
  std::size_t free_host_bytes_;
};

Plan plan_for_cards(const Planner& planner, std::string_view wish, Cards cards) {
  std::string too_old;
  std::erase_if(cards, [&](const engine::Card& card) {
    const bool old = card.compute_capability < engine::least_compute_capability;
    too_old += old ? fmt::format("  {} is too old: the kernels need compute capability 8.0.\n",
                                 label_of({card}))
                   : "";
    return old;
  });
  std::ranges::stable_sort(cards, std::greater{}, &engine::Card::memory_bandwidth);
  const bool join = wish.empty() ? planner.should_join(cards) : wish == "joined";
  Option chosen;
  Option other;
  if (wish == "one") {
    chosen = planner.one_engine(cards);
  } else if (wants_one_engine(wish)) {
    chosen = wish == "fast-single" ? planner.fastest_alone(cards) : planner.joined(cards);
  } else {
    chosen = join ? planner.joined(cards) : planner.split(cards);
    other = join ? planner.split(cards) : planner.joined(cards);
  }
  const std::string alternative =
      other.engines.empty() || other.lines == chosen.lines
          ? ""
          : fmt::format("With --plan {}:\n{}", join ? "split" : "joined", other.lines);
  const std::string text = chosen.details + chosen.reasons + too_old + alternative;
  if (chosen.engines.empty()) {
    throw engine::DoesNotFit("no card can run the model; --cpu runs it without them.\n" + text);
  }
  return {chosen.engines, text};
}

using Engines = std::vector<const config::Engine*>;

// Of any set of them that can be loaded at once. Two rivals of one engine may be such a set.
double most_host_cache(const Engines& engines, std::map<Engines, double>& known) {
  if (engines.empty()) {
    return 0;
  }
  if (const auto found = known.find(engines); found != known.end()) {
    return found->second;
  }
  const config::Engine& first = *engines.front();
  Engines rest(engines.begin() + 1, engines.end());
  const double without = most_host_cache(rest, known);
  std::erase_if(rest, [&](const auto* other) { return config::take_turns(first, *other); });
  const double with = first.settings.host_cache.value_or(0) + most_host_cache(rest, known);
  return known[engines] = std::max(with, without);
}

}  // namespace

const engine::Policy& policy_of(EngineType type) {
  return type == EngineType::fast_single ? engine::fast_single_policy()
                                         : engine::tp_general_policy();
}

engine::EngineOptions options_of(const config::Engine& engine) {
  const config::Settings& settings = engine.settings;
  return {.checkpoint = engine.checkpoint,
          .quantize = engine::quantize_named(settings.quantize.value_or("")),
          .kv_cache_q8 = settings.kv_cache_q8,
          .speculation = settings.speculation,
          .drafter = settings.drafter.value_or(""),
          .context = settings.context,
          .max_concurrency = settings.max_concurrency,
          .host_cache = settings.host_cache,
          .devices = engine.devices};
}

void check_host_caches(const std::vector<config::Engine>& engines, std::size_t free_host_bytes) {
  Engines caching;
  for (const config::Engine& entry : engines) {
    if (entry.settings.host_cache.value_or(0) > 0) {
      caching.push_back(&entry);
    }
  }
  // With a card's engines side by side, the search meets few different sets.
  std::ranges::sort(caching, {}, &config::Engine::devices);
  std::map<Engines, double> known;
  const double total = most_host_cache(caching, known);
  if (total > free_host_bytes) {
    throw engine::DoesNotFit(fmt::format(
        "the engines' host caches take {:.1f} GB together, and {:.1f} GB of memory is free. "
        "Lower `host_cache` or --host-cache",
        total / 1e9, free_host_bytes / 1e9));
  }
}

std::string device_of(const engine::Card& card) {
  return fmt::format("cuda:{}", card.ordinal);
}

bool alike(const engine::Card& one, const engine::Card& other) {
  return one.name == other.name && one.memory_bytes == other.memory_bytes;
}

std::vector<Cards> groups_of_like(const Cards& cards) {
  std::vector<Cards> groups;
  for (const engine::Card& card : cards) {
    const auto home = std::ranges::find_if(groups, [&](const Cards& group) {
      return alike(group.front(), card) && group.size() < config::most_devices;
    });
    (home != groups.end() ? *home : groups.emplace_back()).push_back(card);
  }
  std::ranges::stable_sort(groups, std::greater{}, &Cards::size);
  return groups;
}

engine::MemoryPlan plan_engine(const config::Engine& entry, const engine::Program& program,
                               std::span<const engine::Card> cards, std::size_t free_host_bytes,
                               int sharers) {
  // Weights take nearly the same room on any device, and asking a card would open it.
  const auto sizes = engine::open_cpu_device({.threads = 1});
  const int ranks = static_cast<int>(entry.devices.size());
  std::vector<engine::Seat> seats;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::string& device = entry.devices[rank];
    const auto card = std::ranges::find(cards, device, device_of);
    const std::size_t free = card == cards.end()
                                 ? free_host_bytes
                                 : card->free_bytes - std::min(card->free_bytes, context_bytes);
    seats.push_back({sizes.get(), device, free,
                     ranks > 1 ? engine::shard_view({rank, ranks}) : engine::View()});
  }
  engine::EngineOptions options = options_of(entry);
  options.sharers = sharers;
  return plan_memory(seats, program, demand_of(policy_of(entry.type), options, free_host_bytes));
}

Plan make_plan(const PlanRequest& request, const engine::Program& program,
               std::span<const engine::Card> cards, std::size_t free_host_bytes) {
  const Planner planner(request, program, free_host_bytes);
  if (!cards.empty()) {
    return plan_for_cards(planner, request.plan, {cards.begin(), cards.end()});
  }
  const bool whole = request.plan == "joined" || wants_one_engine(request.plan);
  const auto type =
      request.plan == "fast-single" ? EngineType::fast_single : EngineType::tp_general;
  const Option option = whole ? planner.whole_cpu(type) : planner.split_cpu();
  return {option.engines, option.details + option.reasons};
}

std::vector<config::Engine> plan_engines(const PlanRequest& request) {
  const engine::OpenProgram open(
      options_of({.checkpoint = request.checkpoint, .settings = request.settings}));
  const auto cards = request.cpu ? Cards{} : engine::list_cards();
  const Plan plan = make_plan(request, open.program(), cards, engine::free_host_bytes());
  fmt::print("Plan for {} ({}):\n{}", request.model, open.program().weights.spec().architecture,
             plan.text);
  std::fflush(stdout);
  return plan.engines;
}

}  // namespace headgate::cli
