#include "bench/report.h"

#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "bench/statistics.h"

namespace headgate::bench {
namespace {

namespace json = boost::json;
using Runs = std::vector<Run>;

constexpr int format_version = 1;

struct Figure {
  std::optional<double> Run::* member;
  const char* key;
  const char* heading;
  double scale;  // for the table
};

constexpr std::array figures{
    Figure{&Run::first_token, "first_token_seconds", "first token ms", 1000},
    Figure{&Run::prefill, "prefill_tokens_per_second", "prefill tok/s", 1},
    Figure{&Run::decode, "decode_tokens_per_second", "decode tok/s", 1},
    Figure{&Run::throughput, "output_tokens_per_second", "output tok/s", 1},
};

std::vector<double> values(const Runs& runs, const Figure& figure) {
  std::vector<double> found;
  for (const Run& run : runs) {
    if (const auto value = run.*figure.member) {
      found.push_back(*value);
    }
  }
  return found;
}

// Taken round by round, so that load which slows both in a round cancels out.
std::vector<double> ratios(const Runs& first, const Runs& other, const Figure& figure) {
  std::vector<double> found;
  for (std::size_t round = 0; round < first.size(); ++round) {
    const auto above = first[round].*figure.member;
    const auto below = other[round].*figure.member;
    if (above && below.value_or(0) > 0) {
      found.push_back(*above / *below);
    }
  }
  return found;
}

double prompt_tokens(const Runs& runs) {
  std::vector<double> counts(runs.size());
  std::ranges::transform(runs, counts.begin(), &Run::prompt_tokens);
  return summarise(counts)->median;
}

// What a reader must know before trusting the figures.
std::vector<std::string> notes(const Runs& runs, const Plan& plan) {
  std::vector<std::string> found;
  if (const auto most = std::ranges::max(runs, {}, &Run::most_cached).most_cached; most > 0) {
    found.push_back(
        fmt::format("up to {} of a prompt's tokens were cached; prefill leaves them out", most));
  }
  if (const auto least = std::ranges::min(runs, {}, &Run::least_output).least_output;
      least < plan.output_tokens) {
    found.push_back(
        fmt::format("an answer ended after {} of {} tokens; the server may lack "
                    "ignore_eos, or room in its context",
                    least, plan.output_tokens));
  }
  if (const auto most = std::ranges::max(runs, {}, &Run::most_in_first_chunk).most_in_first_chunk;
      most > 1) {
    found.push_back(fmt::format(
        "a first chunk held {} tokens, whose time counts as prefill and not as decode", most));
  }
  return found;
}

std::string column(const std::vector<double>& samples, double scale, int decimals) {
  const auto summary = summarise(samples);
  const std::string median =
      summary ? fmt::format("{:.{}f}", summary->median * scale, decimals) : "-";
  const std::string cv = summary && summary->cv ? fmt::format("±{:.0f}%", *summary->cv * 100) : "";
  return fmt::format("{:>11} {:<5}", median, cv);
}

json::value describe(const std::vector<double>& samples) {
  const auto summary = summarise(samples);
  if (!summary) {
    return nullptr;
  }
  return json::object{{"median", summary->median},
                      {"cv", summary->cv ? json::value(*summary->cv) : json::value()},
                      {"runs", json::array(samples.begin(), samples.end())}};
}

}  // namespace

std::string to_table(const Results& results) {
  const std::vector<Target>& targets = results.plan.targets;
  std::string table;
  for (std::size_t target = 0; target < targets.size(); ++target) {
    table += fmt::format("{}: {} at {}\n", target + 1,
                         json::serialize(json::string(targets[target].model)), targets[target].url);
  }
  table += fmt::format("{} output tokens; median ±CV of {} runs\n\nprompt streams server",
                       results.plan.output_tokens, results.plan.runs);
  for (const Figure& figure : figures) {
    table += fmt::format("{:>16} ", figure.heading);
  }
  std::string footer;
  for (const Cell& cell : results.cells) {
    for (std::size_t target = 0; target < targets.size(); ++target) {
      const Runs& runs = cell.runs[target];
      table +=
          fmt::format("\n{:6.0f} {:7} {:6}", prompt_tokens(runs), cell.concurrency, target + 1);
      for (const Figure& figure : figures) {
        table += column(values(runs, figure), figure.scale, 1);
      }
      for (const std::string& note : notes(runs, results.plan)) {
        footer += fmt::format("\nserver {}, prompt {}, streams {}: {}", target + 1,
                              cell.prompt_tokens, cell.concurrency, note);
      }
    }
    for (std::size_t target = 1; target < targets.size(); ++target) {
      table += fmt::format("\n{:>21}", fmt::format("1/{}", target + 1));
      for (const Figure& figure : figures) {
        table += column(ratios(cell.runs[0], cell.runs[target], figure), 1, 2);
      }
    }
  }
  return table + (footer.empty() ? "" : "\n") + footer + "\n";
}

std::string to_json(const Results& results) {
  const Plan& plan = results.plan;
  json::array rows;
  for (const Cell& cell : results.cells) {
    for (std::size_t target = 0; target < plan.targets.size(); ++target) {
      const Runs& runs = cell.runs[target];
      const std::vector<std::string> remarks = notes(runs, plan);
      json::object row{{"url", plan.targets[target].url},
                       {"model", plan.targets[target].model},
                       {"prompt_tokens_asked", cell.prompt_tokens},
                       {"prompt_tokens", prompt_tokens(runs)},
                       {"concurrency", cell.concurrency},
                       {"notes", json::array(remarks.begin(), remarks.end())}};
      json::object against_first;
      for (const Figure& figure : figures) {
        row[figure.key] = describe(values(runs, figure));
        against_first[figure.key] = describe(ratios(cell.runs[0], runs, figure));
      }
      if (target > 0) {
        row["first_over_this"] = std::move(against_first);
      }
      rows.push_back(std::move(row));
    }
  }
  return json::serialize(json::object{{"format_version", format_version},
                                      {"output_tokens", plan.output_tokens},
                                      {"warmups", plan.warmups},
                                      {"results", std::move(rows)}}) +
         "\n";
}

}  // namespace headgate::bench
