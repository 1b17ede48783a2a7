// Joins a fuzz target to libFuzzer. In an ordinary build it checks that the seeds are accepted,
// and replays any files that are named on the command line.
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>

#include "tests/fuzz/target.h"

#ifdef HEADGATE_FUZZ

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  if (const char* corpus = std::getenv("HEADGATE_FUZZ_CORPUS")) {
    int number = 0;
    for (const std::string& seed : headgate::fuzz::seeds()) {
      const std::string name = "seed-" + std::to_string(number++);
      std::ofstream(std::filesystem::path(corpus) / name, std::ios::binary) << seed;
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  headgate::fuzz::run({reinterpret_cast<const char*>(data), size});
  return 0;
}

#else

int main(int argc, char** argv) {
  int number = 0;
  for (const std::string& seed : headgate::fuzz::seeds()) {
    if (!headgate::fuzz::run(seed)) {
      std::cerr << "seed " << number << " is refused\n";
      return EXIT_FAILURE;
    }
    ++number;
  }
  for (int i = 1; i < argc; ++i) {
    std::ifstream file(argv[i], std::ios::binary);
    file.exceptions(std::ios::failbit);
    const std::string input(std::istreambuf_iterator<char>(file), {});
    std::cout << argv[i] << (headgate::fuzz::run(input) ? ": accepted\n" : ": refused\n");
  }
  return number > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

#endif
