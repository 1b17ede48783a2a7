#include "engines/common/device/host_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <limits>
#include <new>
#include <optional>

namespace headgate::engine {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;
constexpr std::align_val_t cache_line{64};

// The number after `label` in one of the kernel's tables; with no label, the file's first word.
std::optional<std::size_t> read_number(const std::filesystem::path& path,
                                       const std::string& label = {}) {
  std::ifstream file(path);
  for (std::string word; word != label && file >> word;) {
  }
  std::size_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// The least room in this process's version 2 control group and its parents. File pages do not count
// as used: the kernel gives them up on demand.
std::size_t control_group_room() {
  std::size_t room = std::numeric_limits<std::size_t>::max();
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::")) {
      continue;
    }
    std::filesystem::path folder = "/sys/fs/cgroup";
    for (const auto& part : std::filesystem::path("." + line.substr(3))) {
      folder /= part;
      if (const auto limit = read_number(folder / "memory.max")) {
        const std::size_t used = read_number(folder / "memory.stat", "anon").value_or(0);
        room = std::min(room, *limit - std::min(*limit, used));
      }
    }
  }
  return room;
}

}  // namespace

Buffer allocate_host(std::size_t bytes) {
  if (bytes < huge_page) {
    auto* block = static_cast<std::byte*>(::operator new(bytes, cache_line));
    std::memset(block, 0, bytes);
    return {block, [](std::byte* pointer) { ::operator delete(pointer, cache_line); }};
  }
  const std::size_t mapped = bytes + huge_page;
  void* block = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (block == MAP_FAILED) {
    throw std::bad_alloc();
  }
  madvise(block, mapped, MADV_HUGEPAGE);
  void* aligned = block;
  std::size_t room = mapped;
  std::align(huge_page, bytes, aligned, room);
  return {static_cast<std::byte*>(aligned), [=](std::byte*) { munmap(block, mapped); }};
}

std::size_t free_host_bytes() {
  const std::size_t available = read_number("/proc/meminfo", "MemAvailable:").value() * 1024;
  return std::min(available, control_group_room());
}

void HostDevice::upload(void* to, std::span<const std::byte> from) {
  std::ranges::copy(from, static_cast<std::byte*>(to));
}

void HostDevice::download(std::span<std::byte> to, const void* from) {
  std::copy_n(static_cast<const std::byte*>(from), to.size(), to.begin());
}

void HostDevice::copy(void* to, const void* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
}

void HostDevice::begin_step(const Batch& batch) {
  tokens_.assign(batch.tokens.begin(), batch.tokens.end());
  output_rows_.assign(batch.output_rows.begin(), batch.output_rows.end());
  sequences_.assign(batch.sequences.begin(), batch.sequences.end());
  pages_.clear();
  for (const SequenceStep& sequence : sequences_) {
    pages_.insert(pages_.end(), sequence.pages.begin(), sequence.pages.end());
  }
  std::size_t first = 0;
  for (SequenceStep& sequence : sequences_) {
    sequence.pages = std::span(pages_).subspan(first, sequence.pages.size());
    first += sequence.pages.size();
  }
  batch_ = {tokens_, sequences_, output_rows_};
}

void HostDevice::gather(const float* input, int width, float* output) {
  for (const std::size_t row : output_rows_) {
    output = std::copy_n(input + row * width, width, output);
  }
}

}  // namespace headgate::engine
