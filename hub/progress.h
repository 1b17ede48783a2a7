// One file's download on standard error: a bar on a terminal, and a line each at its start and end
// elsewhere.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace headgate::hub {

std::string format_bytes(double bytes);  // "269.1 MB"

class Progress {
 public:
  Progress(std::string file, std::uint64_t size, std::uint64_t from);
  Progress(const Progress&) = delete;
  ~Progress();

  void update(std::uint64_t reached);

 private:
  using Clock = std::chrono::steady_clock;

  std::string line() const;

  std::string file_;
  std::uint64_t size_;
  std::uint64_t from_;
  std::uint64_t reached_;
  bool terminal_;
  Clock::time_point began_ = Clock::now();
  Clock::time_point drawn_;
};

}  // namespace headgate::hub
