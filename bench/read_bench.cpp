// read_bench CHECKPOINT [q8|q4]
//
// How fast one thread turns a checkpoint's matrices into unpacked rows, for each layout: the part
// of loading that does not depend on the device. Run it twice, so that the file is in the page
// cache.
#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <map>
#include <string>

#include "engines/common/checkpoint/checkpoint.h"

namespace {

using namespace headgate::engine;

struct Work {
  double bytes = 0;
  double seconds = 0;
};

// So far: the bytes that system calls have read, and the CPU time used.
Work work_done() {
  Work work{.seconds = static_cast<double>(std::clock()) / CLOCKS_PER_SEC};
  std::string label;
  std::ifstream("/proc/self/io") >> label >> work.bytes;
  return work;
}

std::string describe(const Layout& layout) {
  if (layout.plain()) {
    return fmt::format("{}-bit floats", layout.bits);
  }
  return fmt::format("{}-bit {}{}", layout.bits, layout.codes == Codes::table ? "table" : "codes",
                     layout.scales == Scales::two_level ? ", two-level scales" : "");
}

void run(const Checkpoint& checkpoint) {
  constexpr int rows_at_once = 64;
  std::map<std::string, Work> totals;
  UnpackedRows rows;
  for (const TensorSpec& tensor : tensors_of(checkpoint.spec())) {
    for (int index = 0; tensor.is_matrix() && index < tensor.stack; ++index) {
      const Work before = work_done();
      const auto source = checkpoint.matrix(tensor, index);
      for (int row = 0; row < tensor.rows; row += rows_at_once) {
        source->read(row, std::min(rows_at_once, tensor.rows - row), rows);
      }
      const Work after = work_done();
      Work& total = totals[describe(source->shape().layout)];
      total.bytes += after.bytes - before.bytes;
      total.seconds += after.seconds - before.seconds;
    }
  }
  for (const auto& [layout, total] : totals) {
    fmt::print("{:32} {:8.0f} MB of file {:6.2f} GB/s\n", layout, total.bytes / 1e6,
               total.bytes / 1e9 / total.seconds);
  }
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  fmt::print("peak memory {} MiB\n", usage.ru_maxrss / 1024);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, Quantize> modes = {
      {"", Quantize::none}, {"q8", Quantize::q8}, {"q4", Quantize::q4}};
  const auto mode = modes.find(argc == 3 ? argv[2] : "");
  if (argc < 2 || argc > 3 || mode == modes.end()) {
    fmt::print(stderr, "usage: read_bench CHECKPOINT [q8|q4]\n");
    return 2;
  }
  try {
    run(*open_checkpoint(argv[1], mode->second));
  } catch (const CheckpointError& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
  return 0;
}
