// What the devices that compute in host memory have in common: that memory, and the current batch.
#pragma once

#include <deque>
#include <vector>

#include "engines/common/device/device.h"
#include "engines/common/device/host_limits.h"

namespace headgate::engine {

// Zeroed and aligned to 64 bytes. A large block uses huge pages, and takes memory only as it is
// touched.
Buffer allocate_host(std::size_t bytes);

// What a row of the input is multiplied by before its norm: 1 if it has none.
float inverse_rms(const Input& input, const float* row, int width);

class HostDevice : public Device {
 public:
  std::size_t free_bytes() const override { return free_host_bytes(); }
  Buffer allocate(std::size_t bytes) override { return allocate_host(bytes); }
  void upload(void* to, std::span<const std::byte> from) override;
  void download(std::span<std::byte> to, const void* from) override;
  void copy(void* to, const void* from, std::size_t bytes) override;
  Buffer allocate_on_host(std::size_t bytes) override { return allocate_host(bytes); }
  void copy_aside(void* to, const void* from, std::size_t bytes) override { copy(to, from, bytes); }
  void join_aside() override {}

  void submit(const std::function<void()>& work, std::span<const std::byte> report) override;
  void collect(std::span<std::byte> report) override;
  bool asynchronous() const override { return false; }

  void write(std::span<const Write> writes) override;
  void begin_pass(const Batch& batch) override;
  void gather(const float* input, int width, float* output) override;
  using Device::run;
  void run(const Normalize& op) override;
  void run(const Accept& op) override;
  void run(const BlockConvolution& operation) override;
  void run(const SelectDrafts& operation) override;

 protected:
  // With its links filled in.
  const Batch& batch() const { return batch_; }

 private:
  Batch batch_;  // views the vectors below
  std::vector<Token> tokens_;
  std::vector<SequenceStep> sequences_;
  std::vector<std::int32_t> pages_;
  std::vector<std::int32_t> output_rows_;
  std::deque<std::vector<std::byte>> reports_;
};

}  // namespace headgate::engine
