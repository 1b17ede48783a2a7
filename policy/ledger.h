// What the cloud has cost, in an SQLite file: counts and money, never text. Each change is on disk
// when its call returns. Threads and processes may share one ledger, and together stay within the
// budget. Every failure is a std::runtime_error that names the file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <variant>

#include "policy/egress.h"

struct sqlite3;

namespace headgate::policy {

// Billionths of the budget's unit. Integers, so that sums are exact.
using Money = std::int64_t;
inline constexpr double money_per_unit = 1e9;

class Ledger {
 public:
  static constexpr std::int64_t format_version = 1;

  explicit Ledger(std::filesystem::path file);

  // Charges `most` to the local day of `now` and returns the entry, unless the day's total would
  // pass `budget`.
  std::optional<std::int64_t> reserve(WallTime now, std::string_view cloud, std::string_view key,
                                      Money most, Money budget);

  // Replaces an entry's charge, on the day that it was reserved.
  void settle(std::int64_t entry, const Usage& usage, Money cost);

  Money spent(WallTime now);

 private:
  using Parameter = std::variant<std::int64_t, std::string_view>;

  // Runs one statement, and returns the first column of its first row, if it has one.
  std::optional<std::int64_t> run(const char* sql,
                                  std::initializer_list<Parameter> parameters = {});
  void create_or_check();
  [[noreturn]] void fail(std::string_view problem) const;

  std::filesystem::path file_;
  std::mutex mutex_;
  std::shared_ptr<sqlite3> database_;
};

}  // namespace headgate::policy
