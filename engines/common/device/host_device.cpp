#include "engines/common/device/host_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <new>
#include <numeric>

namespace headgate::engine {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;
constexpr std::align_val_t cache_line{64};

}  // namespace

Buffer allocate_host(std::size_t bytes) {
  if (bytes < huge_page) {
    auto* block = static_cast<std::byte*>(::operator new(bytes, cache_line));
    std::memset(block, 0, bytes);
    return {block, [](std::byte* pointer) { ::operator delete(pointer, cache_line); }};
  }
  // Every layer's pool fills at the same pace. If all began on a huge page, one step would fault in
  // a new one for each layer, so each large buffer begins at another 64th of one.
  static std::atomic<std::size_t> count = 0;
  const std::size_t offset = bytes < 2 * huge_page ? 0 : ++count * 27 % 64 * (huge_page / 64);
  const std::size_t mapped = offset + bytes + huge_page;
  void* block = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (block == MAP_FAILED) {
    throw std::bad_alloc();
  }
  madvise(block, mapped, MADV_HUGEPAGE);
  void* aligned = block;
  std::size_t room = mapped;
  std::align(huge_page, bytes, aligned, room);
  return {static_cast<std::byte*>(aligned) + offset, [=](std::byte*) { munmap(block, mapped); }};
}

float inverse_rms(const Input& input, const float* row, int width) {
  if (input.norm == nullptr) {
    return 1;
  }
  const double squares = std::transform_reduce(row, row + width, row, 0.0);
  return static_cast<float>(1 / std::sqrt(squares / width + input.epsilon));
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

void HostDevice::submit(const std::function<void()>& work, std::span<const std::byte> report) {
  work();
  reports_.emplace_back(report.begin(), report.end());
}

void HostDevice::collect(std::span<std::byte> report) {
  download(report, reports_.front().data());
  reports_.pop_front();
}

void HostDevice::write(std::span<const Write> writes) {
  for (const auto& [target, value] : writes) {
    *target = value;
  }
}

void HostDevice::begin_pass(const Batch& batch) {
  tokens_.assign(batch.tokens.begin(), batch.tokens.end());
  output_rows_.assign(batch.output_rows.begin(), batch.output_rows.end());
  sequences_.assign(batch.sequences.begin(), batch.sequences.end());
  for (const Link& link : batch.links) {
    switch (link.entry) {
      case Link::Entry::token:
        tokens_[link.index] = link.value();
        break;
      case Link::Entry::position:
        sequences_[link.index].position = link.value();
        break;
      case Link::Entry::output_row:
        output_rows_[link.index] = link.value();
        break;
    }
  }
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

void HostDevice::run(const Normalize& op) {
  for (std::ptrdiff_t row = 0; row < op.input.rows; ++row) {
    const std::span values(op.input.values + row * op.width, op.width);
    float* output = op.output + row * op.stride;
    if (op.input.norm == nullptr) {
      std::ranges::copy(values, output);
      continue;
    }
    const float scale = inverse_rms(op.input, values.data(), op.width);
    std::ranges::transform(values, std::span(op.input.norm, op.width), output,
                           [&](float value, float weight) { return value * scale * weight; });
  }
}

void HostDevice::run(const Accept& op) {
  for (const Verdict& verdict : op.verdicts) {
    accept(verdict, std::span(op.stop_tokens, op.stop_count));
  }
}

}  // namespace headgate::engine
