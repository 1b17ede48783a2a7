// Files are read with pread and never mapped: their pages do not count against our memory, and a
// file that shrinks while we read it gives an error rather than SIGBUS.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <utility>

#include "engines/common/checkpoint/checkpoint.h"

namespace headgate::engine {

template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw CheckpointError(fmt::format(format, std::forward<Arguments>(arguments)...));
}

// "a, b, c" from a table, for an error. Empty names are left out.
template <class Table, class Name = std::identity>
std::string list_names(const Table& table, Name name = {}) {
  std::string list;
  for (const auto& row : table) {
    const std::string_view next = std::invoke(name, row);
    list.append(list.empty() || next.empty() ? "" : ", ").append(next);
  }
  return list;
}

class File {
 public:
  explicit File(const std::filesystem::path& path);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const std::string& name() const { return name_; }
  std::uint64_t size() const { return size_; }

  // Fills `out`, or throws. Threads may call this at once.
  void read(std::uint64_t offset, std::span<std::uint8_t> out) const;

 private:
  std::string name_;
  int descriptor_;
  std::uint64_t size_ = 0;
};

// The most bytes of one text file or header.
inline constexpr std::uint64_t max_text_bytes = 100'000'000;

// A whole UTF-8 file, less its byte order mark.
std::string read_text(const std::filesystem::path& path);

// The memory of a vector or string, to read into.
template <class Container>
std::span<std::uint8_t> bytes_of(Container& container) {
  return {reinterpret_cast<std::uint8_t*>(container.data()),
          container.size() * sizeof(container[0])};
}

}  // namespace headgate::engine
