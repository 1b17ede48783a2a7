#include "hub/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>

namespace headgate::hub {
namespace {

constexpr std::chrono::milliseconds redraw_after{100};
constexpr std::uint64_t announced_size = 10'000'000;
constexpr std::size_t bar_width = 16;
constexpr std::size_t name_width = 26;  // the whole line fits in 80 columns

}  // namespace

std::string format_bytes(double bytes) {
  constexpr std::array units{"B", "kB", "MB", "GB", "TB"};
  std::size_t unit = 0;
  for (; bytes >= 999.95 && unit + 1 < units.size(); ++unit) {
    bytes /= 1000;
  }
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, units[unit]);
}

Progress::Progress(std::string file, std::uint64_t size, std::uint64_t from)
    : file_(std::move(file)),
      size_(size),
      from_(from),
      reached_(from),
      terminal_(isatty(STDERR_FILENO) != 0) {
  if (!terminal_ && size_ >= announced_size) {
    fmt::print(stderr, "downloading {} ({})\n", file_, format_bytes(size_));
  }
}

Progress::~Progress() {
  std::fputs(((terminal_ ? "\r" : "") + line() + "\n").c_str(), stderr);
}

void Progress::update(std::uint64_t reached) {
  reached_ = reached;
  from_ = std::min(from_, reached);
  if (const auto now = Clock::now(); terminal_ && now - drawn_ >= redraw_after) {
    drawn_ = now;
    fmt::print(stderr, "\r{}", line());
  }
}

std::string Progress::line() const {
  const double share = size_ > 0 ? static_cast<double>(reached_) / size_ : 1;
  const double elapsed = std::chrono::duration<double>(Clock::now() - began_).count();
  const double rate = static_cast<double>(reached_ - from_) / std::max(elapsed, 1e-3);
  std::string left;
  if (reached_ < size_ && rate > 0) {
    const auto seconds = static_cast<int>(std::min((size_ - reached_) / rate, 59999.0));
    left = fmt::format("{}:{:02}", seconds / 60, seconds % 60);
  }
  const std::size_t hidden = terminal_ ? file_.size() - std::min(file_.size(), name_width) : 0;
  return fmt::format("{:{}} [{:{}}] {:3}% {:>8} {:>8}/s {:>6}", file_.substr(hidden), name_width,
                     std::string(static_cast<std::size_t>(share * bar_width), '#'), bar_width,
                     static_cast<int>(share * 100), format_bytes(size_), format_bytes(rate), left);
}

}  // namespace headgate::hub
