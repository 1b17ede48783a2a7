#include "policy/ledger.h"

#include <fmt/core.h>
#include <sqlite3.h>

#include <array>
#include <ctime>

namespace headgate::policy {
namespace {

// An entry whose token counts are null was never settled. Triggers keep each day's total, so that
// a reservation takes the same time however many came before it.
constexpr std::array schema{
    "CREATE TABLE charges (id INTEGER PRIMARY KEY, day TEXT NOT NULL, cloud TEXT NOT NULL,"
    " key TEXT NOT NULL, cost INTEGER NOT NULL, prompt_tokens INTEGER, cached_tokens INTEGER,"
    " output_tokens INTEGER) STRICT",
    "CREATE TABLE days (day TEXT PRIMARY KEY, cost INTEGER NOT NULL) STRICT",
    "CREATE TRIGGER reserved AFTER INSERT ON charges BEGIN INSERT INTO days VALUES"
    " (new.day, new.cost) ON CONFLICT DO UPDATE SET cost = cost + new.cost; END",
    "CREATE TRIGGER settled AFTER UPDATE OF cost ON charges BEGIN UPDATE days"
    " SET cost = cost - old.cost + new.cost WHERE day = old.day; END",
};

constexpr int lock_wait_ms = 2000;

std::string local_day(WallTime now) {
  const std::time_t time = std::chrono::system_clock::to_time_t(now);
  std::tm local{};
  localtime_r(&time, &local);
  return fmt::format("{:04}-{:02}-{:02}", local.tm_year + 1900, local.tm_mon + 1, local.tm_mday);
}

}  // namespace

Ledger::Ledger(std::filesystem::path file) : file_(std::move(file)) {
  std::error_code error;
  if (std::filesystem::create_directories(file_.parent_path(), error)) {
    std::filesystem::permissions(file_.parent_path(), std::filesystem::perms::owner_all, error);
  }
  if (error) {
    fail(error.message() + "; set `state_dir` to a folder that you can write");
  }
  sqlite3* database = nullptr;
  const int status = sqlite3_open(file_.c_str(), &database);
  database_.reset(database, sqlite3_close);
  if (status != SQLITE_OK) {
    fail(sqlite3_errstr(status));
  }
  sqlite3_busy_timeout(database, lock_wait_ms);
  // With a rollback journal, unlike a write-ahead log, SQLite notices that its file was deleted.
  run("PRAGMA journal_mode = TRUNCATE");
  run("PRAGMA synchronous = FULL");
  create_or_check();
}

void Ledger::create_or_check() {
  run("BEGIN IMMEDIATE");
  const std::int64_t version = *run("PRAGMA user_version");
  if (version == 0 && run("SELECT count(*) FROM sqlite_schema") == 0) {
    for (const char* statement : schema) {
      run(statement);
    }
    run(fmt::format("PRAGMA user_version = {}", format_version).c_str());
  } else if (version != format_version) {
    fail(
        fmt::format("its format is {} and this Headgate reads {}; upgrade, or set another "
                    "`state_dir`",
                    version, format_version));
  }
  run("COMMIT");
}

void Ledger::fail(std::string_view problem) const {
  throw std::runtime_error(fmt::format("cannot use the ledger {}: {}", file_.string(), problem));
}

std::optional<std::int64_t> Ledger::run(const char* sql,
                                        std::initializer_list<Parameter> parameters) {
  const auto check = [&](int status) {
    if (status != SQLITE_OK && status != SQLITE_ROW && status != SQLITE_DONE) {
      fail(sqlite3_errmsg(database_.get()));
    }
    return status;
  };
  sqlite3_stmt* statement = nullptr;
  check(sqlite3_prepare_v2(database_.get(), sql, -1, &statement, nullptr));
  const std::shared_ptr<sqlite3_stmt> owner(statement, sqlite3_finalize);
  int index = 0;
  for (const Parameter& parameter : parameters) {
    if (const auto* text = std::get_if<std::string_view>(&parameter)) {
      check(sqlite3_bind_text(statement, ++index, text->empty() ? "" : text->data(),
                              static_cast<int>(text->size()), SQLITE_STATIC));
    } else {
      check(sqlite3_bind_int64(statement, ++index, std::get<std::int64_t>(parameter)));
    }
  }
  // A statement commits in its last step, so it is run to the end.
  std::optional<std::int64_t> first;
  while (check(sqlite3_step(statement)) == SQLITE_ROW) {
    first = first.value_or(sqlite3_column_int64(statement, 0));
  }
  return first;
}

std::optional<std::int64_t> Ledger::reserve(WallTime now, std::string_view cloud,
                                            std::string_view key, Money most, Money budget) {
  const std::scoped_lock lock(mutex_);
  // One statement is one transaction, so nothing comes between the check and the charge.
  return run(
      "INSERT INTO charges (day, cloud, key, cost) SELECT ?1, ?2, ?3, ?4"
      " WHERE ?4 + coalesce((SELECT cost FROM days WHERE day = ?1), 0) <= ?5 RETURNING id",
      {local_day(now), cloud, key, most, budget});
}

void Ledger::settle(std::int64_t entry, const Usage& usage, Money cost) {
  const std::scoped_lock lock(mutex_);
  run("UPDATE charges SET cost = ?, prompt_tokens = ?, cached_tokens = ?, output_tokens = ?"
      " WHERE id = ?",
      {cost, usage.prompt_tokens, usage.cached_tokens, usage.output_tokens, entry});
}

Money Ledger::spent(WallTime now) {
  const std::scoped_lock lock(mutex_);
  return run("SELECT cost FROM days WHERE day = ?", {local_day(now)}).value_or(0);
}

}  // namespace headgate::policy
